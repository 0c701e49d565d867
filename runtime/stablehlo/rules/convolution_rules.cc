// Convolutions, and their gradients, each of which is a convolution too.
#include <algorithm>

#include "absl/strings/str_join.h"
#include "runtime/stablehlo/rules/fusion.h"
#include "runtime/stablehlo/rules/image_layout.h"

namespace troupe::hlo {
namespace {

// A convolution as a node's attributes and shapes describe it.
struct Geometry {
  // The spatial sizes of the filter, and then `inputs` and `outputs`.
  Shape FilterShape(int64_t inputs, int64_t outputs) const {
    Shape shape;
    for (const WindowAxis& axis : windows.SpatialAxes())
      shape.push_back(axis.size);
    shape.insert(shape.end(), {inputs, outputs});
    return shape;
  }
  // A depthwise filter has this shape too, once it is reshaped.
  Shape GroupedFilterShape() const {
    return FilterShape(windows.channels / groups, outputs);
  }

  ChannelOrder order;
  Windows windows;
  int64_t groups;
  int64_t outputs;
};

absl::StatusOr<Geometry> GeometryOf(const OpContext& op, const Shape& input,
                                    const Shape& filter, bool depthwise) {
  const int spatial_rank =
      static_cast<int>(op.attrs().Ints("strides").size()) - 2;
  TROUPE_ASSIGN_OR_RETURN(const WindowRule rule,
                          ReadAsKernel<WindowRule>(op, spatial_rank));
  TROUPE_REQUIRE(std::ssize(filter) == rule.rank() && NumElements(filter) > 0 &&
                 NumElements(input) > 0 && IsFloating(op.output_type()));
  TROUPE_ASSIGN_OR_RETURN(
      const Windows windows,
      rule.Over(input, absl::MakeSpan(filter).first(spatial_rank)));
  TROUPE_REQUIRE(windows.count() > 0);
  const int64_t inputs = filter[spatial_rank];
  if (depthwise || op.attrs().Bool("depthwise")) {
    TROUPE_REQUIRE(inputs == windows.channels);
    return Geometry{rule.order(), windows, inputs, inputs * filter.back()};
  }
  const int64_t groups = windows.channels / inputs;
  TROUPE_REQUIRE(groups * inputs == windows.channels &&
                 filter.back() % groups == 0);
  return Geometry{rule.order(), windows, groups, filter.back()};
}

// StableHLO's convolution. Each list has an item for each spatial axis.
struct Convolution {
  Value Of(Value x, Value filter, const Shape& shape) const {
    const std::string spatial =
        absl::StrJoin(Axes(0, std::ssize(strides)), ", ");
    // A filter's gradient sums over the batch, as a product does over channels.
    const std::string axes =
        sums_batch ? absl::StrCat("[f, ", spatial, ", b]x[i, ", spatial,
                                  ", o]->[", spatial, ", b, f]")
                   : absl::StrCat("[b, ", spatial, ", f]x[", spatial,
                                  ", i, o]->[b, ", spatial, ", f]");
    return x.builder().Emit(
        "stablehlo.convolution", {x, filter}, {x.dtype(), shape},
        absl::StrCat("dimension_numbers = #stablehlo.conv<", axes,
                     ">, window_strides = ", ArrayText(strides), ", ",
                     PaddingText(before, after),
                     ", lhs_dilation = ", ArrayText(input_dilations),
                     ", rhs_dilation = ", ArrayText(filter_dilations),
                     ", feature_group_count = ", sums_batch ? 1 : groups,
                     " : i64, batch_group_count = ", sums_batch ? groups : 1,
                     " : i64, ", kFullPrecision));
  }

  // XLA's CPU code gets some convolutions with negative padding wrong. So that
  // counts as none here, and the caller cuts off its Surplus.
  void AddAxis(int64_t stride, int64_t input_dilation, int64_t filter_dilation,
               int64_t pad_before, int64_t pad_after) {
    strides.push_back(stride);
    input_dilations.push_back(input_dilation);
    filter_dilations.push_back(filter_dilation);
    before.push_back(std::max<int64_t>(pad_before, 0));
    after.push_back(std::max<int64_t>(pad_after, 0));
  }

  int64_t groups = 1;
  bool sums_batch = false;
  Shape strides;
  Shape input_dilations;
  Shape filter_dilations;
  Shape before;
  Shape after;
};

int64_t Surplus(int64_t padding) { return std::max<int64_t>(-padding, 0); }

// From the first window's start to the last one's, both included.
int64_t StridedLength(const WindowAxis& axis) {
  return (axis.output - 1) * axis.stride + 1;
}

absl::Status Forward(OpContext& op, bool depthwise) {
  TROUPE_ASSIGN_OR_RETURN(
      const Geometry geometry,
      GeometryOf(op, op.In(0).shape(), op.In(1).shape(), depthwise));
  if (op.attrs().Find("batch_dims") != nullptr) {
    const int64_t groups = op.attrs().Int("groups");
    TROUPE_REQUIRE(op.attrs().Int("batch_dims") == 1 &&
                   (groups == 1 || groups == geometry.groups));
  }
  Convolution convolution = {geometry.groups};
  for (const WindowAxis& axis : geometry.windows.SpatialAxes())
    convolution.AddAxis(axis.stride, 1, axis.dilation, axis.pad_before,
                        axis.pad_after);
  const Value output =
      convolution.Of(ChannelsLast(geometry.order, op.In(0)),
                     Reshape(op.In(1), geometry.GroupedFilterShape()),
                     geometry.windows.OutputShape(geometry.outputs));
  return GiveProduct(op, InNodeOrder(geometry.order, output));
}

Value InputGradient(const Geometry& geometry, const Shape& input, Value filter,
                    Value gradient) {
  Convolution convolution = {geometry.groups};
  Shape end = geometry.order.ToChannelsLast(input);
  Shape begin(end.size(), 0);
  Shape padded = end;
  for (int i = 0; i < geometry.windows.spatial_rank; ++i) {
    const WindowAxis& axis = geometry.windows.SpatialAxes()[i];
    const int64_t before = axis.span() - 1 - axis.pad_before;
    const int64_t after = axis.input + axis.pad_before - StridedLength(axis);
    convolution.AddAxis(1, axis.stride, axis.dilation, before, after);
    begin[i + 1] = Surplus(before);
    end[i + 1] += Surplus(before);
    padded[i + 1] = end[i + 1] + Surplus(after);
  }
  // Within each group, inputs and outputs change places.
  const int64_t channels = geometry.windows.channels;
  const int64_t outputs = geometry.outputs / geometry.groups;
  filter = Transpose(
      Reshape(filter, {geometry.windows.Taps(), channels / geometry.groups,
                       geometry.groups, outputs}),
      {0, 3, 2, 1});
  filter = Reverse(Reshape(filter, geometry.FilterShape(outputs, channels)),
                   Axes(0, geometry.windows.spatial_rank));
  return InNodeOrder(
      geometry.order,
      Slice(convolution.Of(gradient, filter, padded), begin, end));
}

Value FilterGradient(const Geometry& geometry, Value input, Value gradient) {
  Convolution convolution = {geometry.groups, /*sums_batch=*/true};
  input = ChannelsLast(geometry.order, input);
  for (int i = 0; i < geometry.windows.spatial_rank; ++i) {
    const WindowAxis& axis = geometry.windows.SpatialAxes()[i];
    const int64_t after =
        StridedLength(axis) + axis.span() - 1 - axis.input - axis.pad_before;
    convolution.AddAxis(axis.dilation, 1, axis.stride, axis.pad_before, after);
    if (axis.input <= Surplus(after)) return Misfit(input);
    input = SliceAlong(input, i + 1, 0, axis.input - Surplus(after));
  }
  return convolution.Of(input, gradient, geometry.GroupedFilterShape());
}

// Input 0 stands for the forward input, and input 1 for the filter. The one
// whose gradient is wanted gives only its shape: as integers, or as its own.
absl::Status Backward(OpContext& op, bool of_input, bool depthwise) {
  const int wanted = of_input ? 0 : 1;
  Shape shape = op.In(wanted).shape();
  if (IsInteger(op.In(wanted).dtype())) {
    TROUPE_ASSIGN_OR_RETURN(shape, op.IntVector(wanted));
  }
  const Value other = op.In(1 - wanted);
  TROUPE_ASSIGN_OR_RETURN(
      const Geometry geometry,
      GeometryOf(op, of_input ? shape : other.shape(),
                 of_input ? other.shape() : shape, depthwise));
  const Value gradient = ChannelsLast(geometry.order, op.In(2));
  TROUPE_REQUIRE(gradient.shape() ==
                 geometry.windows.OutputShape(geometry.outputs));
  return op.Give(
      of_input ? InputGradient(geometry, shape, other, gradient)
               : Reshape(FilterGradient(geometry, other, gradient), shape));
}

}  // namespace

void AddConvolutionRules(Rules& rules) {
  const auto add = [&](const char* forward, const char* of_input,
                       const char* of_filter, bool depthwise) {
    rules.Add(forward, {[=](OpContext& op) { return Forward(op, depthwise); }});
    rules.Add(of_input,
              {[=](OpContext& op) { return Backward(op, true, depthwise); }});
    rules.Add(of_filter,
              {[=](OpContext& op) { return Backward(op, false, depthwise); }});
  };
  add("Conv Conv2D Conv3D _FusedConv",
      "Conv2DBackpropInput Conv2DBackpropInputV2 Conv3DBackpropInput "
      "Conv3DBackpropInputV2",
      "Conv2DBackpropFilter Conv2DBackpropFilterV2 Conv3DBackpropFilter "
      "Conv3DBackpropFilterV2",
      false);
  add("DepthwiseConv2dNative", "DepthwiseConv2dNativeBackpropInput",
      "DepthwiseConv2dNativeBackpropFilter", true);
}

}  // namespace troupe::hlo
