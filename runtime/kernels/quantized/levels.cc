#include "runtime/kernels/quantized/levels.h"

#include <algorithm>
#include <cmath>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/image/pixels.h"

namespace troupe::quantized {
namespace {

double LevelCount(DType dtype) {
  return static_cast<double>(int64_t{1} << (8 * ElementSize(dtype)));
}

// From the lowest level to one past the highest.
double SpanOf(const Range& range) {
  const double count = LevelCount(range.dtype);
  return (range.max - range.min) * (count / (count - 1));
}

float StepOf(const Range& range) {
  return (range.max - range.min) /
         static_cast<float>(LevelCount(range.dtype) - 1);
}

}  // namespace

int64_t LowestLevel(DType dtype) {
  if (dtype == DType::kQuint8 || dtype == DType::kQuint16) return 0;
  return -static_cast<int64_t>(LevelCount(dtype) / 2);
}

int64_t HighestLevel(DType dtype) {
  return LowestLevel(dtype) + static_cast<int64_t>(LevelCount(dtype)) - 1;
}

int32_t TruncatedToInt32(float value) {
  return std::fabs(value) < 0x1p31F ? static_cast<int32_t>(value) : INT32_MIN;
}

absl::StatusOr<Range> Range::Read(const KernelContext& context, DType dtype,
                                  int min_input, int max_input) {
  const Tensor& min = context.input(min_input);
  const Tensor& max = context.input(max_input);
  if (min.size() != 1 || max.size() != 1) {
    return InvalidArgument("the bounds of a range must be scalars, not ",
                           min.shape(), " and ", max.shape());
  }
  return Range{dtype, min.scalar<float>(), max.scalar<float>()};
}

Range Range::OfProducts(const Range& a, const Range& b) {
  const float bound = StepOf(a) * StepOf(b) * 0x1p31F;
  return {DType::kQint32, -bound, bound};
}

absl::Status Range::SetBounds(KernelContext& context, int first) const {
  TROUPE_RETURN_IF_ERROR(context.SetScalarOutput(first, min));
  return context.SetScalarOutput(first + 1, max);
}

float Range::ValueOf(int64_t level) const {
  if (min == max) return min;
  const double step = SpanOf(*this) / LevelCount(dtype);
  const auto rough_step = static_cast<float>(step);
  const double first = RoundedProduct(std::round(min / rough_step), rough_step);
  return static_cast<float>(
      first + static_cast<double>(level - LowestLevel(dtype)) * step);
}

int64_t Range::UnclampedLevelOf(float value) const {
  if (min == max) return LowestLevel(dtype);
  const double scale = LevelCount(dtype) / SpanOf(*this);
  const double level = std::round(value * scale) - std::round(min * scale);
  return LowestLevel(dtype) +
         static_cast<int64_t>(std::fmin(std::fmax(level, -0x1p61), 0x1p61));
}

int32_t Range::LevelOf(float value) const {
  return static_cast<int32_t>(std::clamp(
      UnclampedLevelOf(value), LowestLevel(dtype), HighestLevel(dtype)));
}

absl::StatusOr<Tensor> Range::Values(const KernelContext& context,
                                     const Tensor& levels) const {
  const auto step = static_cast<float>((max - min) / (LevelCount(dtype) - 1));
  const float first =
      min == max ? min : RoundedProduct(std::round(min / step), step);
  const float zero =
      first - RoundedProduct(static_cast<float>(LowestLevel(dtype)), step);
  TROUPE_ASSIGN_OR_RETURN(Tensor values,
                          Converted(context, levels, DType::kFloat));
  for (float& value : values.flat<float>())
    value = zero + RoundedProduct(value, step);
  return values;
}

absl::StatusOr<Tensor> Range::Levels(const KernelContext& context,
                                     const Tensor& values) const {
  const float scale =
      min == max ? 0
                 : static_cast<float>((LevelCount(dtype) - 1) / (max - min));
  const auto lowest = static_cast<float>(LowestLevel(dtype));
  // The largest float that int32 holds.
  const float highest =
      std::min(static_cast<float>(HighestLevel(dtype)), 0x1.fffffep30F);
  const float offset = std::round(min * scale) - lowest;
  TROUPE_ASSIGN_OR_RETURN(Tensor levels,
                          context.Allocate(DType::kInt32, values.shape()));
  for (int64_t i = 0; i < values.size(); ++i) {
    const float level = std::round(values.data<float>()[i] * scale) - offset;
    levels.data<int32_t>()[i] =
        TruncatedToInt32(std::clamp(level, lowest, highest));
  }
  return levels;
}

absl::StatusOr<Tensor> LevelsOf(const KernelContext& context, const Tensor& x) {
  TROUPE_ASSIGN_OR_RETURN(Tensor levels,
                          context.Allocate(DType::kInt32, x.shape()));
  TROUPE_RETURN_IF_ERROR(ConvertElements(x, levels));
  return levels;
}

absl::StatusOr<Tensor> Centered(const KernelContext& context, const Tensor& x,
                                int64_t zero) {
  TROUPE_ASSIGN_OR_RETURN(Tensor centered,
                          Converted(context, x, DType::kDouble));
  for (double& level : centered.flat<double>())
    level -= static_cast<double>(zero);
  return centered;
}

absl::Status SetQuantizedOutput(KernelContext& context, const Tensor& levels,
                                const Range& range) {
  TROUPE_RETURN_IF_ERROR(SetConvertedOutput(context, 0, levels));
  return range.SetBounds(context);
}

absl::StatusOr<Channels> Channels::Along(const Shape& shape, int64_t axis) {
  const int rank = static_cast<int>(shape.size());
  const int64_t size = NumElements(shape);
  if (axis == -1) return Channels{.run = size, .size = size};
  if (axis < 0 || axis >= rank) {
    return InvalidArgument("the axis must be -1 or one of shape ", shape,
                           ", but is ", axis);
  }
  return Channels{.has_axis = true,
                  .count = shape[axis],
                  .run = DimProduct(shape, static_cast<int>(axis) + 1, rank),
                  .size = size};
}

absl::Status Channels::Expect(const Tensor& x, absl::string_view what) const {
  if (has_axis) return ExpectShape(x, {count}, what);
  return x.size() == 1 ? absl::OkStatus() : ExpectRank(x, 0, what);
}

void Channels::ForEachRun(
    absl::FunctionRef<void(int64_t, int64_t, int64_t)> visit) const {
  for (int64_t begin = 0, channel = 0; begin < size; begin += run) {
    visit(channel, begin, begin + run);
    if (++channel == count) channel = 0;
  }
}

void ExpectTypes(KernelSetup& setup, std::initializer_list<const char*> attrs,
                 std::initializer_list<DType> allowed) {
  for (const char* attr : attrs) {
    const DType dtype = setup.attrs.Type(attr);
    if (std::find(allowed.begin(), allowed.end(), dtype) == allowed.end()) {
      setup.Fail(Unimplemented("dtype ", dtype, " is not supported as '", attr,
                               "' of this op"));
    }
  }
}

KernelFactory Checked(KernelFunction function, void (*check)(KernelSetup&)) {
  return [function, check](KernelSetup& setup) {
    check(setup);
    return KernelOf(function)(setup);
  };
}

}  // namespace troupe::quantized
