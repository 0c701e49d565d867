// Pooling, and its gradients.
#include <limits>

#include "runtime/stablehlo/rules/image_layout.h"

namespace troupe::hlo {
namespace {

struct Pooling {
  ChannelOrder order;
  Windows windows;
  WindowShape window;  // Over all axes, with channels last.
};

absl::StatusOr<Pooling> PoolingOver(const OpContext& op, const Shape& image) {
  const std::vector<int64_t>& given = op.attrs().Ints("ksize");
  TROUPE_ASSIGN_OR_RETURN(
      const WindowRule rule,
      ReadAsKernel<WindowRule>(op, static_cast<int>(given.size()) - 2));
  TROUPE_ASSIGN_OR_RETURN(const Shape sizes, rule.SpatialItems(given, "ksize"));
  TROUPE_ASSIGN_OR_RETURN(const Windows windows, rule.Over(image, sizes));
  TROUPE_REQUIRE(NumElements(image) > 0 && windows.count() > 0 &&
                 IsFloating(op.output_type()));
  WindowShape window = {{1}, {1}, {0}, {0}};
  std::vector axes(windows.SpatialAxes().begin(), windows.SpatialAxes().end());
  axes.emplace_back();
  for (const WindowAxis& axis : axes) {
    // No window may lie wholly in the padding.
    TROUPE_REQUIRE(axis.pad_before < axis.size && axis.pad_after < axis.size);
    window.sizes.push_back(axis.size);
    window.strides.push_back(axis.stride);
    window.before.push_back(axis.pad_before);
    window.after.push_back(axis.pad_after);
  }
  return Pooling{rule.order(), windows, window};
}

// How many of each window's taps are inside the image.
Value TapCounts(const Pooling& pooling, Value like) {
  Builder& builder = like.builder();
  Value counts = Number(like, 1);
  for (int i = 0; i < pooling.windows.spatial_rank; ++i) {
    const WindowAxis& axis = pooling.windows.SpatialAxes()[i];
    if (axis.pad_before == 0 && axis.pad_after == 0) {
      counts = counts * static_cast<double>(axis.size);
      continue;
    }
    std::vector<int32_t> taps(axis.output);
    for (int64_t place = 0; place < axis.output; ++place)
      taps[place] = static_cast<int32_t>(axis.TapsAt(place).count);
    Shape shape(pooling.windows.spatial_rank + 1 - i, 1);
    shape[0] = axis.output;
    counts =
        counts * Convert(Reshape(builder.Constant(Tensor::Vector(taps)), shape),
                         like.dtype());
  }
  return counts;
}

// As on the host, a NaN is no maximum. Every pixel is above -infinity.
Value AboveLowest(Value image) {
  const Value lowest =
      Number(image, image.dtype() == DType::kDouble
                        ? std::numeric_limits<double>::lowest()
                        : std::numeric_limits<float>::lowest());
  return Select(image > lowest, image, lowest);
}

absl::Status Pool(OpContext& op, bool averages) {
  TROUPE_ASSIGN_OR_RETURN(const Pooling pooling,
                          PoolingOver(op, op.In(0).shape()));
  const Value image = ChannelsLast(pooling.order, op.In(0));
  const Value pooled =
      averages ? ReduceWindows(Arithmetic::kAdd, image, pooling.window) /
                     TapCounts(pooling, image)
               : ReduceWindows(Arithmetic::kMaximum, AboveLowest(image),
                               pooling.window);
  return op.Give(InNodeOrder(pooling.order, pooled));
}

// An input in the shape of the pooled image, with channels last.
absl::StatusOr<Value> PooledInput(const OpContext& op, const Pooling& pooling,
                                  int input) {
  const Value pooled = ChannelsLast(pooling.order, op.In(input));
  TROUPE_REQUIRE(pooled.shape() ==
                 pooling.windows.OutputShape(pooling.windows.channels));
  return pooled;
}

// The first maximum of each window gets its gradient.
absl::Status MaxPoolGrad(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const Pooling pooling,
                          PoolingOver(op, op.In(0).shape()));
  TROUPE_RETURN_IF_ERROR(PooledInput(op, pooling, 1).status());
  TROUPE_ASSIGN_OR_RETURN(const Value gradient, PooledInput(op, pooling, 2));
  const Value image = ChannelsLast(pooling.order, op.In(0));
  Builder& builder = op.builder();
  Block keeps = {
      {builder.Argument({image.dtype()}), builder.Argument({image.dtype()})}};
  {
    const Builder::Scope scope(builder, keeps);
    builder.Return({keeps.arguments[0] >= keeps.arguments[1]});
  }
  const WindowShape& window = pooling.window;
  op.Check(Equal(image, image));
  // XLA's own padding can win a window whose pixels are all below zero.
  const Value padded =
      Pad(AboveLowest(image),
          Identity(builder, Arithmetic::kMaximum, image.dtype()), window.before,
          window.after);
  const Value spread = builder.Emit(
      "stablehlo.select_and_scatter", {padded, gradient, Number(image, 0)},
      padded.type(),
      absl::StrCat("window_dimensions = ", ArrayText(window.sizes),
                   ", window_strides = ", ArrayText(window.strides)),
      {keeps, Combiner(builder, Arithmetic::kAdd, image.dtype())});
  Shape end = image.shape();
  for (size_t axis = 0; axis < end.size(); ++axis)
    end[axis] += window.before[axis];
  return op.Give(InNodeOrder(pooling.order, Slice(spread, window.before, end)));
}

// Each pixel sums the shares of the windows that cover it.
absl::Status AvgPoolGrad(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const Shape shape, op.IntVector(0));
  TROUPE_ASSIGN_OR_RETURN(const Pooling pooling, PoolingOver(op, shape));
  TROUPE_ASSIGN_OR_RETURN(const Value gradient, PooledInput(op, pooling, 1));
  const WindowShape& window = pooling.window;
  const Shape image = pooling.order.ToChannelsLast(shape);
  Shape before;
  Shape after;
  Shape between;
  for (int axis = 0; axis < gradient.rank(); ++axis) {
    between.push_back(window.strides[axis] - 1);
    before.push_back(window.sizes[axis] - 1 - window.before[axis]);
    after.push_back(image[axis] + window.before[axis] - 1 -
                    (gradient.dim(axis) - 1) * window.strides[axis]);
  }
  const Value shares = Pad(gradient / TapCounts(pooling, gradient),
                           Number(gradient, 0), before, after, between);
  const Shape none(gradient.rank(), 0);
  return op.Give(InNodeOrder(
      pooling.order,
      ReduceWindows(Arithmetic::kAdd, shares,
                    {window.sizes, Shape(gradient.rank(), 1), none, none})));
}

}  // namespace

void AddPoolingRules(Rules& rules) {
  rules.Add("AvgPool AvgPool3D",
            {[](OpContext& op) { return Pool(op, true); }, true});
  rules.Add("MaxPool MaxPool3D",
            {[](OpContext& op) { return Pool(op, false); }, true});
  rules.Add("AvgPoolGrad AvgPool3DGrad", {AvgPoolGrad, true});
  rules.Add("MaxPoolGrad", {MaxPoolGrad, true});
}

}  // namespace troupe::hlo
