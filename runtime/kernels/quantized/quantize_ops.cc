// From floats to levels and back, and from 32-bit levels to 8-bit ones.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/image/pixels.h"
#include "runtime/kernels/quantized/levels.h"
#include "runtime/kernels/quantized/quantized_kernels.h"

namespace troupe {
namespace quantized {
namespace {

// What QuantizeV2 and Dequantize share. Inputs 1 and 2 are the bounds.
class RangeMapping : public Kernel {
 protected:
  enum class Mode {
    kMinCombined,  // The bounds are exactly the first and the last level.
    kMinFirst,     // The levels are shifted so that zero is one of them.
    kScaled,       // Level 0 is zero.
  };

  explicit RangeMapping(KernelSetup& setup)
      : dtype_(setup.attrs.Type("T")), axis_(setup.attrs.Int("axis")) {
    ExpectTypes(setup, {"T"},
                {DType::kQint8, DType::kQuint8, DType::kQint16, DType::kQuint16,
                 DType::kQint32});
    if (!setup.status.ok()) return;
    const std::string mode = setup.attrs.String("mode");
    if (mode == "MIN_FIRST") {
      mode_ = Mode::kMinFirst;
    } else if (mode == "SCALED") {
      mode_ = Mode::kScaled;
    } else if (mode != "MIN_COMBINED") {
      setup.Fail(InvalidArgument(
          "mode must be MIN_COMBINED, MIN_FIRST or SCALED, not '", mode, "'"));
    }
    if (mode_ == Mode::kMinFirst && axis_ != -1)
      setup.Fail(Unimplemented("mode MIN_FIRST is not supported with an axis"));
    const bool is_narrow =
        mode_ == Mode::kScaled && setup.attrs.Bool("narrow_range");
    lowest_ = static_cast<float>(LowestLevel(dtype_) + (is_narrow ? 1 : 0));
    highest_ = static_cast<float>(HighestLevel(dtype_));
    is_signed_ = LowestLevel(dtype_) < 0;
  }

  absl::StatusOr<Channels> ReadChannels(const KernelContext& context) const {
    TROUPE_ASSIGN_OR_RETURN(const Channels channels,
                            Channels::Along(context.input(0).shape(), axis_));
    TROUPE_RETURN_IF_ERROR(channels.Expect(context.input(1), "min_range"));
    TROUPE_RETURN_IF_ERROR(channels.Expect(context.input(2), "max_range"));
    return channels;
  }

  const DType dtype_;
  const int64_t axis_;
  Mode mode_ = Mode::kMinCombined;
  float lowest_ = 0;
  float highest_ = 0;
  bool is_signed_ = false;
};

class Quantize final : public RangeMapping {
 public:
  explicit Quantize(KernelSetup& setup)
      : RangeMapping(setup),
        ties_to_even_(setup.attrs.String("round_mode") == "HALF_TO_EVEN"),
        least_range_(setup.attrs.Float("ensure_minimum_range")) {
    if (ties_to_even_
            ? mode_ != Mode::kScaled
            : setup.attrs.String("round_mode") != "HALF_AWAY_FROM_ZERO") {
      setup.Fail(
          InvalidArgument("round_mode must be HALF_AWAY_FROM_ZERO, or "
                          "HALF_TO_EVEN in mode SCALED"));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& values = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(const Channels channels, ReadChannels(context));
    const Shape shape = channels.has_axis ? Shape{channels.count} : Shape();
    TROUPE_ASSIGN_OR_RETURN(Tensor * mins, context.AllocateOutput(1, shape));
    TROUPE_ASSIGN_OR_RETURN(Tensor * maxes, context.AllocateOutput(2, shape));
    TROUPE_ASSIGN_OR_RETURN(Tensor scales,
                            context.Allocate(DType::kFloat, shape));
    for (int64_t i = 0; i < channels.count; ++i) {
      float& min = mins->data<float>()[i] = context.input(1).data<float>()[i];
      float& max = maxes->data<float>()[i] = context.input(2).data<float>()[i];
      if (max < min)
        return InvalidArgument("max_range must not be below min_range");
      scales.data<float>()[i] = FitRange(min, max);
    }
    if (mode_ == Mode::kMinFirst) {
      const Range range = {dtype_, mins->scalar<float>(),
                           maxes->scalar<float>()};
      TROUPE_ASSIGN_OR_RETURN(const Tensor levels,
                              range.Levels(context, values));
      return SetConvertedOutput(context, 0, levels);
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor levels,
                            context.Allocate(DType::kInt32, values.shape()));
    channels.ForEachRun([&](int64_t channel, int64_t begin, int64_t end) {
      const float min = mins->data<float>()[channel];
      const float max = maxes->data<float>()[channel];
      const float scale = scales.data<float>()[channel];
      for (int64_t i = begin; i < end; ++i) {
        const float value =
            std::max(std::min(values.data<float>()[i], max), min);
        levels.data<int32_t>()[i] = TruncatedToInt32(Level(value, min, scale));
      }
    });
    return SetConvertedOutput(context, 0, levels);
  }

 private:
  // Widens the range until it suits the levels, and gives how many of those
  // there are to a unit.
  float FitRange(float& min, float& max) const {
    const float least = RoundedProduct(
        std::max({1.0F, std::fabs(min), std::fabs(max)}), least_range_);
    min = std::min(0.0F, min);
    max = std::max({0.0F, max, min + least});
    if (mode_ != Mode::kScaled) {
      return static_cast<float>(
          static_cast<double>(HighestLevel(dtype_) - LowestLevel(dtype_)) /
          (max - min));
    }
    const float scale = std::min(lowest_ * min > 0 ? lowest_ / min : FLT_MAX,
                                 highest_ * max > 0 ? highest_ / max : FLT_MAX);
    min = lowest_ / scale;
    max = highest_ / scale;
    return scale;
  }

  float Level(float value, float min, float scale) const {
    if (mode_ == Mode::kScaled)
      return ties_to_even_ ? std::nearbyint(value * scale)
                           : std::round(value * scale);
    const float above_lowest = RoundedProduct(value - min, scale);
    return is_signed_ ? std::round(above_lowest + lowest_)
                      : above_lowest + 0.5F;
  }

  const bool ties_to_even_;
  const float least_range_;
};

class Dequantize final : public RangeMapping {
 public:
  explicit Dequantize(KernelSetup& setup) : RangeMapping(setup) {
    ExpectTypes(setup, {"dtype"}, {DType::kFloat, DType::kBfloat16});
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const Channels channels, ReadChannels(context));
    const auto* mins = context.input(1).data<float>();
    const auto* maxes = context.input(2).data<float>();
    if (mode_ == Mode::kMinFirst) {
      const Range range = {dtype_, *mins, *maxes};
      TROUPE_ASSIGN_OR_RETURN(const Tensor values,
                              range.Values(context, context.input(0)));
      return SetConvertedOutput(context, 0, values);
    }
    TROUPE_ASSIGN_OR_RETURN(
        Tensor values, Converted(context, context.input(0), DType::kFloat));
    channels.ForEachRun([&](int64_t channel, int64_t begin, int64_t end) {
      const float min = mins[channel];
      const float max = maxes[channel];
      const auto run = values.flat<float>().subspan(begin, end - begin);
      if (mode_ == Mode::kScaled) {
        const float step = is_signed_ ? std::max(min / lowest_, max / highest_)
                                      : max / highest_;
        for (float& value : run) value *= step;
      } else {
        const float step = (max - min) / (highest_ - lowest_);
        for (float& value : run)
          value = RoundedProduct(value - lowest_, step) + min;
      }
    });
    return SetConvertedOutput(context, 0, values);
  }
};

// The range, with zero in it if need be, of the levels that input 0 has.
absl::StatusOr<Range> UsedRange(const KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Range range,
                          Range::Read(context, DType::kQint32, 1, 2));
  int32_t lowest = INT32_MAX;
  int32_t highest = INT32_MIN;
  for (const int32_t level : context.input(0).flat<int32_t>()) {
    lowest = std::min(lowest, level);
    highest = std::max(highest, level);
  }
  return Range{DType::kQuint8, std::min(0.0F, range.ValueOf(lowest)),
               range.ValueOf(highest)};
}

// Gives input 0 in the 8-bit range `to`. It computes in fixed point, with 16
// bits of fraction.
absl::Status Narrow(KernelContext& context, const Range& to) {
  constexpr int kFractionBits = 16;
  constexpr double kOne = 1 << kFractionBits;
  TROUPE_ASSIGN_OR_RETURN(const Range from,
                          Range::Read(context, DType::kQint32, 1, 2));
  const auto fixed = [](double value) {
    return static_cast<int64_t>(std::fmin(std::fmax(value, -0x1p60), 0x1p60));
  };
  int64_t scale = 0;
  int64_t offset = 1 << (kFractionBits - 1);
  if (const float span = to.max - to.min; span != 0) {
    const float middle = (from.min + from.max) / 2;
    scale = fixed(255 * kOne * (from.max - from.min) / span);
    offset += fixed(middle * static_cast<float>(255.0 / span) * kOne) -
              fixed(std::round(kOne * (to.min * 255.0) / span));
  }
  const Tensor& wide = context.input(0);
  TROUPE_ASSIGN_OR_RETURN(Tensor * narrow,
                          context.AllocateOutput(0, wide.shape()));
  for (int64_t i = 0; i < wide.size(); ++i) {
    int64_t product = 0;  // It wraps around, as in TensorFlow.
    __builtin_mul_overflow(wide.data<int32_t>()[i], scale, &product);
    narrow->data<uint8_t>()[i] = static_cast<uint8_t>(std::clamp<int64_t>(
        ((product >> 32) + offset) >> kFractionBits, 0, 255));
  }
  return to.SetBounds(context);
}

absl::Status Requantize(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Range to,
                          Range::Read(context, DType::kQuint8, 3, 4));
  if (to.min <= 0 && to.max >= to.min) return Narrow(context, to);
  return InvalidArgument(
      "requested_output_min must not be above zero or requested_output_max");
}

absl::Status RequantizationRange(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Range used, UsedRange(context));
  return used.SetBounds(context, 0);
}

absl::Status QuantizeDownAndShrinkRange(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Range used, UsedRange(context));
  return Narrow(context, used);
}

void ExpectWideInput(KernelSetup& setup) {
  ExpectTypes(setup, {"Tinput"}, {DType::kQint32});
}

void ExpectNarrowing(KernelSetup& setup) {
  ExpectWideInput(setup);
  ExpectTypes(setup, {"out_type"}, {DType::kQuint8});
}

}  // namespace
}  // namespace quantized

void AddQuantizeKernels(KernelRegistry& kernels) {
  using quantized::Checked;
  kernels.Add("Dequantize", KernelOf<quantized::Dequantize>());
  kernels.Add("QuantizeV2", KernelOf<quantized::Quantize>());
  kernels.Add("QuantizeDownAndShrinkRange",
              Checked(quantized::QuantizeDownAndShrinkRange,
                      quantized::ExpectNarrowing));
  kernels.Add("RequantizationRange", Checked(quantized::RequantizationRange,
                                             quantized::ExpectWideInput));
  kernels.Add("Requantize",
              Checked(quantized::Requantize, quantized::ExpectNarrowing));
}

}  // namespace troupe
