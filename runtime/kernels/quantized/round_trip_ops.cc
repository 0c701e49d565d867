// The QuantizeAndDequantize ops, which round floats to evenly spaced levels of
// which level 0 is zero.
#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/quantized/levels.h"
#include "runtime/kernels/quantized/quantized_kernels.h"

namespace troupe {
namespace quantized {
namespace {

class RoundTrip final : public Kernel {
 public:
  explicit RoundTrip(KernelSetup& setup)
      : is_signed_(setup.attrs.Bool("signed_input")),
        is_narrow_(setup.attrs.Bool("narrow_range")),
        has_range_(setup.attrs.Bool("range_given")),
        ties_go_up_(setup.attrs.String("round_mode") == "HALF_UP"),
        bits_(setup.attrs.Int("num_bits")),
        axis_(setup.input_types.size() > 1 ? setup.attrs.Int("axis") : -1),
        min_(setup.attrs.Float("input_min")),
        max_(setup.attrs.Float("input_max")) {
    ExpectTypes(setup, {"T"}, {DType::kFloat, DType::kDouble});
    if (setup.attrs.Find("num_bits") != nullptr) setup.Fail(CheckBits());
    if (setup.attrs.Find("round_mode") != nullptr && !ties_go_up_ &&
        setup.attrs.String("round_mode") != "HALF_TO_EVEN")
      setup.Fail(InvalidArgument("round_mode must be HALF_TO_EVEN or HALF_UP"));
  }

  absl::Status Compute(KernelContext& context) override {
    if (context.num_inputs() > 3) {
      TROUPE_ASSIGN_OR_RETURN(bits_, ReadInt(context.input(3), "num_bits"));
      TROUPE_RETURN_IF_ERROR(CheckBits());
    }
    const Tensor& x = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(const Channels channels,
                            Channels::Along(x.shape(), axis_));
    if (has_range_ && context.num_inputs() > 1) {
      TROUPE_RETURN_IF_ERROR(channels.Expect(context.input(1), "input_min"));
      TROUPE_RETURN_IF_ERROR(channels.Expect(context.input(2), "input_max"));
    }
    TROUPE_RETURN_IF_ERROR(context.AllocateOutput(0, x.shape()).status());
    if (x.size() == 0) return absl::OkStatus();
    TROUPE_ASSIGN_OR_RETURN(Tensor grids,
                            context.Allocate(x.dtype(), {channels.count, 4}));
    const bool is_valid = x.dtype() == DType::kFloat
                              ? Round<float>(context, channels, grids)
                              : Round<double>(context, channels, grids);
    return is_valid ? absl::OkStatus()
                    : InvalidArgument("input_min must not be above input_max");
  }

 private:
  template <typename T>
  struct Grid {
    T min;
    T max;
    T scale;  // Levels to a unit.
    T step;
  };

  absl::Status CheckBits() const {
    if (bits_ > 0 && bits_ < (is_signed_ ? 62 : 63)) return absl::OkStatus();
    return InvalidArgument("num_bits is out of range: ", bits_);
  }

  // One bound stays, and the other moves out to the last level on its side.
  template <typename T>
  void Fit(Grid<T>& grid) const {
    const int64_t count = int64_t{1} << (is_signed_ ? bits_ - 1 : bits_);
    const auto lowest =
        static_cast<T>(is_signed_ ? (is_narrow_ ? 1 : 0) - count : 0);
    const auto highest = static_cast<T>(count - 1);
    constexpr T kNoLimit = std::numeric_limits<T>::max();
    const T below = lowest * grid.min > 0 ? lowest / grid.min : kNoLimit;
    const T above = highest * grid.max > 0 ? highest / grid.max : kNoLimit;
    if (below < above) {
      grid = {grid.min, highest * (grid.min / lowest), below,
              grid.min / lowest};
    } else {
      grid = {lowest * (grid.max / highest), grid.max, above,
              grid.max / highest};
    }
  }

  // False if the range that is given runs backward.
  template <typename T>
  bool Round(KernelContext& context, const Channels& channels,
             Tensor& scratch) const {
    const T* x = context.input(0).data<T>();
    T* y = context.output(0).data<T>();
    auto* grids = scratch.data<Grid<T>>();
    for (int64_t i = 0; i < channels.count; ++i) {
      if (!has_range_) {
        grids[i].min = grids[i].max = x[i * channels.run];
      } else if (context.num_inputs() > 1) {
        grids[i] = {context.input(1).data<T>()[i],
                    context.input(2).data<T>()[i]};
      } else {
        grids[i] = {min_, max_};
      }
    }
    if (!has_range_) {
      channels.ForEachRun([&](int64_t channel, int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          grids[channel].min = std::min(grids[channel].min, x[i]);
          grids[channel].max = std::max(grids[channel].max, x[i]);
        }
      });
    } else if (!channels.has_axis && !(grids->min <= grids->max)) {
      return false;
    }
    for (int64_t i = 0; i < channels.count; ++i) Fit(grids[i]);
    channels.ForEachRun([&](int64_t channel, int64_t begin, int64_t end) {
      const Grid<T> grid = grids[channel];
      for (int64_t i = begin; i < end; ++i) {
        const T value =
            has_range_ ? std::max(std::min(x[i], grid.max), grid.min) : x[i];
        const volatile T level = value * grid.scale;  // It is rounded first.
        y[i] = grid.step * (ties_go_up_ ? std::floor(level + T{0.5})
                                        : std::nearbyint(level));
      }
    });
    return true;
  }

  const bool is_signed_;
  const bool is_narrow_;
  const bool has_range_;
  const bool ties_go_up_;
  int64_t bits_;
  const int64_t axis_;
  const float min_;  // These two are for the op that has no other inputs.
  const float max_;
};

// Values within the range keep their gradients, and the bounds get none.
class RoundTripGradient final : public Kernel {
 public:
  explicit RoundTripGradient(KernelSetup& setup)
      : axis_(setup.attrs.Int("axis")) {
    ExpectTypes(setup, {"T"}, {DType::kFloat, DType::kDouble});
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& x = context.input(1);
    TROUPE_RETURN_IF_ERROR(
        ExpectShape(context.input(0), x.shape(), "gradients"));
    TROUPE_ASSIGN_OR_RETURN(const Channels channels,
                            Channels::Along(x.shape(), axis_));
    TROUPE_RETURN_IF_ERROR(channels.Expect(context.input(2), "input_min"));
    TROUPE_RETURN_IF_ERROR(channels.Expect(context.input(3), "input_max"));
    for (int i = 0; i < context.num_outputs(); ++i) {
      TROUPE_ASSIGN_OR_RETURN(
          Tensor * output,
          context.AllocateOutput(i, context.input(i + 1).shape()));
      SetZero(*output);
    }
    channels.ForEachRun([&](int64_t channel, int64_t begin, int64_t end) {
      (x.dtype() == DType::kFloat ? Pass<float>
                                  : Pass<double>)(context, channel, begin, end);
    });
    return absl::OkStatus();
  }

 private:
  template <typename T>
  static void Pass(KernelContext& context, int64_t channel, int64_t begin,
                   int64_t end) {
    const T min = context.input(2).data<T>()[channel];
    const T max = context.input(3).data<T>()[channel];
    const T* x = context.input(1).data<T>();
    for (int64_t i = begin; i < end; ++i) {
      context.output(0).data<T>()[i] =
          context.input(0).data<T>()[i] * (x[i] >= min && x[i] <= max ? 1 : 0);
    }
  }

  const int64_t axis_;
};

}  // namespace
}  // namespace quantized

void AddRoundTripKernels(KernelRegistry& kernels) {
  for (const char* version : {"", "V2", "V3", "V4"}) {
    kernels.Add(absl::StrCat("QuantizeAndDequantize", version),
                Widened(KernelOf<quantized::RoundTrip>()));
  }
  kernels.Add("QuantizeAndDequantizeV4Grad",
              Widened(KernelOf<quantized::RoundTripGradient>()));
}

}  // namespace troupe
