#include <algorithm>
#include <limits>

#include "absl/algorithm/container.h"
#include "runtime/stablehlo/ops.h"

namespace troupe::hlo {
namespace {

Value Extreme(Builder& builder, DType dtype, bool highest) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (IsFloating(dtype))
    return builder.Scalar(dtype, highest ? kInfinity : -kInfinity);
  if (IsUnsigned(dtype)) return builder.Integer(dtype, highest ? -1 : 0);
  const uint64_t sign = uint64_t{1} << (8 * ElementSize(dtype) - 1);
  return builder.Integer(dtype,
                         static_cast<int64_t>(highest ? sign - 1 : sign));
}

Shape SizesWithout(const Shape& shape, const Shape& axes,
                   const Shape& more_axes = {}) {
  Shape rest;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (!absl::c_linear_search(axes, axis) &&
        !absl::c_linear_search(more_axes, axis))
      rest.push_back(shape[axis]);
  }
  return rest;
}

// Moves out of range each index that a later one repeats. XLA would leave open
// which of them wins.
Value WithoutRepeats(Value x, Value indices) {
  const int last = indices.rank() - 1;
  const Shape updates(indices.shape().begin(), indices.shape().end() - 1);
  const Shape places(x.shape().begin(), x.shape().begin() + indices.dim(last));
  const Value turns = Reshape(
      Iota(x.builder(), {DType::kInt64, {NumElements(updates)}}, 0), updates);
  const Value latest =
      Scatter(Arithmetic::kMaximum, Zeros(x.builder(), {DType::kInt64, places}),
              indices, turns);
  const Value wins =
      Equal(turns, Gather(latest, indices, Axes(0, std::ssize(places)), {}));
  return Select(BroadcastAlong(wins, indices.shape(), Axes(0, last)), indices,
                Number(indices, -1));
}

}  // namespace

Value Combine(Arithmetic by, Value x, Value y) {
  switch (by) {
    case Arithmetic::kNone:
      return y;
    case Arithmetic::kAdd:
      return x + y;
    case Arithmetic::kSubtract:
      return x - y;
    case Arithmetic::kMultiply:
      return x * y;
    case Arithmetic::kMaximum:
      return Max(x, y);
    case Arithmetic::kMinimum:
      return Min(x, y);
    case Arithmetic::kAnd:
      return x & y;
    case Arithmetic::kOr:
      return x | y;
    default:
      return Misfit(x);
  }
}

Value Identity(Builder& builder, Arithmetic by, DType dtype) {
  if (by == Arithmetic::kMaximum || by == Arithmetic::kMinimum)
    return Extreme(builder, dtype, /*highest=*/by == Arithmetic::kMinimum);
  return builder.Integer(dtype,
                         by == Arithmetic::kMultiply || by == Arithmetic::kAnd);
}

Block Combiner(Builder& builder, Arithmetic by, DType dtype) {
  Block block = {{builder.Argument({dtype}), builder.Argument({dtype})}};
  const Builder::Scope scope(builder, block);
  builder.Return({Combine(by, block.arguments[0], block.arguments[1])});
  return block;
}

Value Reduce(Arithmetic by, Value x, const Shape& axes) {
  if (axes.empty()) return x;
  const Shape shape = SizesWithout(x.shape(), axes);
  if (shape.size() + axes.size() != x.shape().size()) return Misfit(x);
  Builder& builder = x.builder();
  return builder.Emit("stablehlo.reduce", {x, Identity(builder, by, x.dtype())},
                      {x.dtype(), shape}, "dimensions = " + ArrayText(axes),
                      {Combiner(builder, by, x.dtype())});
}

std::string PaddingText(const Shape& before, const Shape& after) {
  std::string text = "padding = dense<[";
  for (size_t axis = 0; axis < before.size(); ++axis)
    absl::StrAppend(&text, axis > 0 ? ", " : "",
                    ListText({before[axis], after[axis]}));
  return absl::StrCat(text, "]> : tensor<", before.size(), "x2xi64>");
}

Value ReduceWindows(Arithmetic by, Value x, const WindowShape& window) {
  if (x.size() == 0 || x.rank() == 0 || std::ssize(window.sizes) != x.rank())
    return Misfit(x);
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t slack = window.before[axis] + x.dim(axis) +
                          window.after[axis] - window.sizes[axis];
    if (slack < 0) return Misfit(x);
    shape.push_back(slack / window.strides[axis] + 1);
  }
  Builder& builder = x.builder();
  return builder.Emit(
      "stablehlo.reduce_window", {x, Identity(builder, by, x.dtype())},
      {x.dtype(), shape},
      absl::StrCat("window_dimensions = ", ArrayText(window.sizes),
                   ", window_strides = ", ArrayText(window.strides), ", ",
                   PaddingText(window.before, window.after)),
      {Combiner(builder, by, x.dtype())});
}

Value Gather(Value x, Value indices, const Shape& axes,
             const Shape& offset_axes) {
  const int last = indices.rank() - 1;
  const Shape offsets = SizesWithout(x.shape(), axes);
  if (last < 0 || !IsInteger(indices.dtype()) || x.size() == 0 ||
      axes.empty() || indices.dim(last) != std::ssize(axes) ||
      offsets.size() + axes.size() != x.shape().size() ||
      offsets.size() != offset_axes.size())
    return Misfit(x);
  Shape shape(indices.shape().begin(), indices.shape().end() - 1);
  for (size_t i = 0; i < offsets.size(); ++i) {
    if (offset_axes[i] > std::ssize(shape)) return Misfit(x);
    shape.insert(shape.begin() + offset_axes[i], offsets[i]);
  }
  if (indices.size() == 0) return Zeros(x.builder(), {x.dtype(), shape});
  Shape sizes = x.shape();
  for (const int64_t axis : axes) sizes[axis] = 1;
  return x.builder().Emit(
      "stablehlo.gather", {x, indices}, {x.dtype(), shape},
      absl::StrCat(
          "dimension_numbers = #stablehlo.gather<offset_dims = ",
          ListText(offset_axes), ", collapsed_slice_dims = ", ListText(axes),
          ", start_index_map = ", ListText(axes), ", index_vector_dim = ", last,
          ">, slice_sizes = ", ArrayText(sizes)));
}

Value Scatter(Arithmetic by, Value x, Value indices, Value updates) {
  const int last = indices.rank() - 1;
  const int64_t depth = indices.dim(last);
  if (last < 0 || depth < 1 || depth > x.rank() || x.size() == 0 ||
      (indices.dtype() != DType::kInt32 && indices.dtype() != DType::kInt64))
    return Misfit(x);
  Shape shape(indices.shape().begin(), indices.shape().end() - 1);
  shape.insert(shape.end(), x.shape().begin() + depth, x.shape().end());
  if (updates.type() != TensorType{x.dtype(), shape}) return Misfit(x);
  if (updates.size() == 0) return x;
  if (by == Arithmetic::kNone && indices.size() > depth)
    indices = WithoutRepeats(x, indices);
  // XLA may combine updates with each other first, so their order must be free.
  if (by == Arithmetic::kSubtract)
    return Scatter(Arithmetic::kAdd, x, indices, -updates);
  const std::string axes = ListText(Axes(0, depth));
  return x.builder().Emit(
      "stablehlo.scatter", {x, indices, updates}, x.type(),
      absl::StrCat("scatter_dimension_numbers = "
                   "#stablehlo.scatter<update_window_dims = ",
                   ListText(Axes(last, updates.rank())),
                   ", inserted_window_dims = ", axes,
                   ", scatter_dims_to_operand_dims = ", axes,
                   ", index_vector_dim = ", last, ">"),
      {Combiner(x.builder(), by, x.dtype())});
}

Value Product(Value x, Value y, const ProductAxes& axes) {
  const auto sizes = [](Value of, const Shape& along) {
    Shape picked;
    for (const int64_t axis : along) picked.push_back(of.dim(axis));
    return picked;
  };
  Shape shape = sizes(x, axes.x_batch);
  const Shape x_rest = SizesWithout(x.shape(), axes.x_batch, axes.x_summed);
  const Shape y_rest = SizesWithout(y.shape(), axes.y_batch, axes.y_summed);
  const size_t paired = axes.x_batch.size() + axes.x_summed.size();
  // Not every GPU's libraries multiply matrices of integers.
  if (x.dtype() != y.dtype() || !IsFloating(x.dtype()))
    return x.builder().Fail("it multiplies matrices of integers", x.dtype());
  if (shape != sizes(y, axes.y_batch) ||
      sizes(x, axes.x_summed) != sizes(y, axes.y_summed) ||
      x_rest.size() + paired != x.shape().size() ||
      y_rest.size() + paired != y.shape().size())
    return Misfit(x);
  shape.insert(shape.end(), x_rest.begin(), x_rest.end());
  shape.insert(shape.end(), y_rest.begin(), y_rest.end());
  if (x.size() == 0 || y.size() == 0)
    return Zeros(x.builder(), {x.dtype(), shape});
  // Narrow floats are summed as float32.
  const DType summed = x.dtype() == DType::kDouble ? x.dtype() : DType::kFloat;
  return Convert(
      x.builder().Emit(
          "stablehlo.dot_general", {x, y}, {summed, shape},
          absl::StrCat(
              "dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions "
              "= ",
              ListText(axes.x_batch),
              ", rhs_batching_dimensions = ", ListText(axes.y_batch),
              ", lhs_contracting_dimensions = ", ListText(axes.x_summed),
              ", rhs_contracting_dimensions = ", ListText(axes.y_summed), ">, ",
              kFullPrecision)),
      x.dtype());
}

}  // namespace troupe::hlo
