// Resizing to the nearest pixel or between two, and moving pixels into
// channels.
#include "runtime/kernels/image/resize_axis.h"
#include "runtime/stablehlo/rules/image_layout.h"

namespace troupe::hlo {
namespace {

// The source pixels of each resized pixel along one axis.
struct Taps {
  Taps(Builder& builder, const ResizeAxis& axis, bool nearest) {
    std::vector<int64_t> lows;
    std::vector<int64_t> highs;
    std::vector<float> fractions;
    for (int64_t i = 0; i < axis.resized_size; ++i) {
      const Between around = axis.Around(i);
      lows.push_back(nearest ? axis.NearestTo(i) : around.low);
      highs.push_back(around.high);
      fractions.push_back(around.fraction);
    }
    const auto column = [&](const Tensor& items) {
      return Reshape(builder.Constant(items), {axis.resized_size, 1});
    };
    low = column(Tensor::Vector(lows));
    high = column(Tensor::Vector(highs));
    fraction = Reshape(column(Tensor::Vector(fractions)),
                       {axis.resized_size, 1, 1, 1});
  }

  Value low;
  Value high;
  Value fraction;  // Of the way from `low` to `high`.
};

// Along the first axis.
Value Resized(Value image, const Taps& taps, bool nearest) {
  const Value low = Gather(image, taps.low, {0}, {1, 2, 3});
  if (nearest) return low;
  return low + (Gather(image, taps.high, {0}, {1, 2, 3}) - low) * taps.fraction;
}

Value ResizeGradient(Value gradient, const Taps& taps, bool nearest,
                     int64_t size) {
  TensorType type = gradient.type();
  type.shape[0] = size;
  const Value zeros = Zeros(gradient.builder(), type);
  if (nearest) return Scatter(Arithmetic::kAdd, zeros, taps.low, gradient);
  return Scatter(Arithmetic::kAdd,
                 Scatter(Arithmetic::kAdd, zeros, taps.low,
                         gradient * (1 - taps.fraction)),
                 taps.high, gradient * taps.fraction);
}

absl::Status Resize(OpContext& op, bool nearest, bool is_gradient) {
  constexpr int64_t kMostPixels = int64_t{1} << 20;
  Value image = nearest ? op.In(0) : Convert(op.In(0), DType::kFloat);
  TROUPE_REQUIRE(image.rank() == 4 && image.size() > 0);
  Shape sizes = {op.In(1).dim(1), op.In(1).dim(2)};
  if (is_gradient && !nearest) {
    TROUPE_REQUIRE(op.In(1).rank() == 4 && op.In(1).dim(0) == image.dim(0) &&
                   op.In(1).dim(3) == image.dim(3));
  } else {
    TROUPE_ASSIGN_OR_RETURN(sizes, op.IntVector(1));
  }
  TROUPE_REQUIRE(sizes.size() == 2);
  for (int i = 0; i < 2; ++i) {
    const int64_t given = image.dim(i + 1);
    TROUPE_REQUIRE(sizes[i] > 0 && std::max(sizes[i], given) <= kMostPixels);
    const Taps taps(op.builder(),
                    ResizeAxis::Of(is_gradient ? sizes[i] : given,
                                   is_gradient ? given : sizes[i],
                                   op.attrs().Bool("align_corners"),
                                   op.attrs().Bool("half_pixel_centers")),
                    nearest);
    Shape order = {0, 1, 2, 3};
    std::swap(order[0], order[i + 1]);
    image = Transpose(image, order);
    TROUPE_RETURN_IF_ERROR(op.builder().status());
    image =
        Transpose(is_gradient ? ResizeGradient(image, taps, nearest, sizes[i])
                              : Resized(image, taps, nearest),
                  order);
  }
  return op.Give(image);
}

absl::Status MovePixels(OpContext& op, bool to_depth) {
  const Value x = op.In(0);
  const int64_t side = op.attrs().Int("block_size");
  TROUPE_REQUIRE(x.rank() == 4 && x.size() > 0 && side <= x.size() &&
                 op.attrs().String("data_format") == "NHWC");
  const int64_t batch = x.dim(0);
  const int64_t rows = to_depth ? x.dim(1) / side : x.dim(1);
  const int64_t columns = to_depth ? x.dim(2) / side : x.dim(2);
  const int64_t depth = to_depth ? x.dim(3) : x.dim(3) / side / side;
  const Value moved = Transpose(
      Reshape(x, to_depth ? Shape{batch, rows, side, columns, side, depth}
                          : Shape{batch, rows, columns, side, side, depth}),
      {0, 1, 3, 2, 4, 5});
  TROUPE_RETURN_IF_ERROR(op.builder().status());
  return op.Give(Reshape(
      moved, to_depth ? Shape{batch, rows, columns, side * side * depth}
                      : Shape{batch, rows * side, columns * side, depth}));
}

// Each tap of the window is a strided slice of the padded image.
absl::Status ExtractPatches(OpContext& op) {
  constexpr int64_t kMostTaps = 1024;
  const Value x = op.In(0);
  TROUPE_ASSIGN_OR_RETURN(const WindowRule rule,
                          ReadAsKernel<WindowRule>(op, 2));
  TROUPE_ASSIGN_OR_RETURN(
      const Shape sizes,
      rule.SpatialItems(op.attrs().Ints("ksizes"), "ksizes"));
  TROUPE_ASSIGN_OR_RETURN(const Windows windows, rule.Over(x.shape(), sizes));
  TROUPE_REQUIRE(x.size() > 0 && windows.count() > 0 &&
                 windows.Taps() <= kMostTaps);
  const WindowAxis& rows = windows.SpatialAxes()[0];
  const WindowAxis& columns = windows.SpatialAxes()[1];
  const Value padded =
      Pad(x, Number(x, 0), {0, rows.pad_before, columns.pad_before, 0},
          {0, rows.pad_after, columns.pad_after, 0});
  std::vector<Value> taps;
  for (int64_t tap = 0; tap < windows.Taps(); ++tap) {
    const int64_t top = tap / columns.size * rows.dilation;
    const int64_t left = tap % columns.size * columns.dilation;
    taps.push_back(
        Slice(padded, {0, top, left, 0},
              {x.dim(0), top + (rows.output - 1) * rows.stride + 1,
               left + (columns.output - 1) * columns.stride + 1, x.dim(3)},
              {1, rows.stride, columns.stride, 1}));
  }
  return op.Give(Concat(taps, 3));
}

}  // namespace

void AddImageRules(Rules& rules) {
  const auto add = [&](const char* name, bool nearest, bool is_gradient) {
    rules.Add(name,
              {[=](OpContext& op) { return Resize(op, nearest, is_gradient); },
               true});
  };
  add("ResizeNearestNeighbor", true, false);
  add("ResizeNearestNeighborGrad", true, true);
  add("ResizeBilinear", false, false);
  add("ResizeBilinearGrad", false, true);
  rules.Add("ExtractImagePatches", {ExtractPatches});
  rules.Add("SpaceToDepth",
            {[](OpContext& op) { return MovePixels(op, true); }});
  rules.Add("DepthToSpace",
            {[](OpContext& op) { return MovePixels(op, false); }});
}

}  // namespace troupe::hlo
