// The FakeQuant ops, which round floats to what a quantised model could hold.
#include <algorithm>
#include <cmath>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/math/math_kernels.h"

namespace troupe {
namespace {

// Evenly spaced levels from `low` to `high`, one of which is exactly zero.
struct Grid {
  float Round(float value) const {
    if (unset) return 0;
    const float shifted = std::max(std::min(value, high), low) - low;
    return (std::floor(shifted * inverse_step + 0.5F) - levels_below_zero) *
           step;
  }

  bool unset;  // Both bounds are zero, as they are before any training.
  float low;
  float high;
  float step;
  float inverse_step;
  float levels_below_zero;
};

// Where the bounds come from.
enum class Bounds { kAttributes, kScalars, kPerChannel };

class FakeQuantBase : public Kernel {
 public:
  FakeQuantBase(KernelSetup& setup, Bounds bounds)
      : bounds_(bounds),
        min_(setup.attrs.Float("min")),
        max_(setup.attrs.Float("max")) {
    const int64_t bits = setup.attrs.Int("num_bits");
    if (bits < 2 || bits > 16) {
      setup.Fail(InvalidArgument("num_bits must be in [2, 16], but is ", bits));
      return;
    }
    steps_ = static_cast<float>((1 << bits) -
                                (setup.attrs.Bool("narrow_range") ? 2 : 1));
    if (bounds == Bounds::kAttributes && !(min_ < max_))
      setup.Fail(InvalidArgument("min must be below max, but they are ", min_,
                                 " and ", max_));
  }

 protected:
  // Calls `visit(grid, channel, index)` for each element of the input at
  // `input`. Bounds that are not attributes are the two inputs after it.
  template <typename Visitor>
  absl::Status ForEachElement(const KernelContext& context, int input,
                              Visitor visit) const {
    const Tensor& values = context.input(input);
    Shape shape;
    if (bounds_ == Bounds::kPerChannel) {
      TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(values, 1, "inputs"));
      shape = {values.shape().back()};
    }
    const float* min = &min_;
    const float* max = &max_;
    if (bounds_ != Bounds::kAttributes) {
      TROUPE_RETURN_IF_ERROR(
          ExpectShape(context.input(input + 1), shape, "min"));
      TROUPE_RETURN_IF_ERROR(
          ExpectShape(context.input(input + 2), shape, "max"));
      min = context.input(input + 1).data<float>();
      max = context.input(input + 2).data<float>();
    }
    const int64_t channels = NumElements(shape);
    for (int64_t channel = 0; channel < channels; ++channel) {
      const Grid grid = MakeGrid(min[channel], max[channel]);
      for (int64_t i = channel; i < values.size(); i += channels)
        visit(grid, channel, i);
    }
    return absl::OkStatus();
  }

 private:
  Grid MakeGrid(float min, float max) const {
    const float step = (max - min) / steps_;
    const float below_zero =
        std::round(std::min(std::max(-min / step, 0.0F), steps_));
    return {.unset = min == 0 && max == 0,
            .low = -below_zero * step,
            .high = (steps_ - below_zero) * step,
            .step = step,
            .inverse_step = steps_ / (max - min),
            .levels_below_zero = below_zero};
  }

  const Bounds bounds_;
  const float min_;
  const float max_;
  float steps_ = 0;  // One fewer than the levels.
};

class FakeQuant final : public FakeQuantBase {
 public:
  using FakeQuantBase::FakeQuantBase;

  absl::Status Compute(KernelContext& context) override {
    const Tensor& inputs = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(Tensor * outputs,
                            context.AllocateOutput(0, inputs.shape()));
    return ForEachElement(
        context, 0, [&](const Grid& grid, int64_t /*channel*/, int64_t i) {
          outputs->data<float>()[i] = grid.Round(inputs.data<float>()[i]);
        });
  }
};

// A value within the grid keeps its gradient. That of any other goes to the
// bound that clamped it, if bounds are inputs.
class FakeQuantGradient final : public FakeQuantBase {
 public:
  using FakeQuantBase::FakeQuantBase;

  absl::Status Compute(KernelContext& context) override {
    const Tensor& gradients = context.input(0);
    const Tensor& inputs = context.input(1);
    TROUPE_RETURN_IF_ERROR(ExpectShape(gradients, inputs.shape(), "gradients"));
    for (int i = 0; i < context.num_outputs(); ++i) {
      TROUPE_ASSIGN_OR_RETURN(
          Tensor * output,
          context.AllocateOutput(i, context.input(i + 1).shape()));
      SetZero(*output);
    }
    return ForEachElement(
        context, 1, [&](const Grid& grid, int64_t channel, int64_t i) {
          const float value = inputs.data<float>()[i];
          const float gradient = gradients.data<float>()[i];
          if (grid.unset || (value >= grid.low && value <= grid.high)) {
            context.output(0).data<float>()[i] = gradient;
          } else if (context.num_outputs() > 1 && !std::isnan(value)) {
            context.output(value < grid.low ? 1 : 2).data<float>()[channel] +=
                gradient;
          }
        });
  }
};

}  // namespace

void AddQuantizationKernels(KernelRegistry& kernels) {
  const auto add = [&](const std::string& op, Bounds bounds) {
    kernels.Add(op, KernelOf<FakeQuant>(bounds));
    kernels.Add(op + "Gradient", KernelOf<FakeQuantGradient>(bounds));
  };
  add("FakeQuantWithMinMaxArgs", Bounds::kAttributes);
  add("FakeQuantWithMinMaxVars", Bounds::kScalars);
  add("FakeQuantWithMinMaxVarsPerChannel", Bounds::kPerChannel);
}

}  // namespace troupe
