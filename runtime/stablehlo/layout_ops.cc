#include <algorithm>

#include "runtime/stablehlo/ops.h"

namespace troupe::hlo {
namespace {

// Whether they are axes of a tensor of `rank`, none twice.
bool AreDistinctAxes(Shape axes, int64_t rank) {
  std::ranges::sort(axes);
  return std::ranges::adjacent_find(axes) == axes.end() &&
         (axes.empty() || (axes.front() >= 0 && axes.back() < rank));
}

// `operands` and then `starts`, or nothing if those do not suit.
std::optional<std::vector<Value>> WithStarts(std::vector<Value> operands,
                                             const std::vector<Value>& starts,
                                             const Shape& sizes) {
  const Value x = operands[0];
  if (std::ssize(starts) != x.rank() || sizes.size() != starts.size())
    return std::nullopt;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (starts[axis].rank() != 0 || !IsInteger(starts[axis].dtype()) ||
        sizes[axis] < 0 || sizes[axis] > x.dim(axis))
      return std::nullopt;
    operands.push_back(Convert(starts[axis], starts[0].dtype()));
  }
  return operands;
}

std::vector<Value> StartsOfRow(Value x, Value index) {
  std::vector<Value> starts(std::max(x.rank(), 1), Number(index, 0));
  starts[0] = index;
  return starts;
}

Shape AsOneRow(Shape shape) {
  if (!shape.empty()) shape[0] = 1;
  return shape;
}

}  // namespace

Value Reshape(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (NumElements(shape) != x.size() || shape.size() > kMaxRank)
    return Misfit(x);
  if (x.is_constant())
    return x.builder().Constant(
        x.definition().constant.Reinterpreted(x.dtype(), shape));
  return x.builder().Emit("stablehlo.reshape", {x}, {x.dtype(), shape});
}

Value BroadcastTo(Value x, const Shape& shape) {
  return BroadcastAlong(x, shape,
                        Axes(std::ssize(shape) - x.rank(), std::ssize(shape)));
}

Value BroadcastAlong(Value x, const Shape& shape, const Shape& axes) {
  if (std::ssize(axes) != x.rank() || !AreDistinctAxes(axes, std::ssize(shape)))
    return Misfit(x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) != 1 && x.dim(axis) != shape[axes[axis]]) return Misfit(x);
  }
  if (x.shape() == shape && std::ranges::is_sorted(axes)) return x;
  return x.builder().Emit("stablehlo.broadcast_in_dim", {x}, {x.dtype(), shape},
                          "broadcast_dimensions = " + ArrayText(axes));
}

Value Zeros(Builder& builder, const TensorType& type) {
  return BroadcastTo(builder.Integer(type.dtype, 0), type.shape);
}

Value Iota(Builder& builder, const TensorType& type, int64_t axis) {
  if (axis < 0 || axis >= type.rank() || type.dtype == DType::kBool)
    return Misfit(builder.Integer(type.dtype, 0));
  return builder.Emit("stablehlo.iota", {}, type,
                      absl::StrCat("iota_dimension = ", axis, " : i64"));
}

Value Transpose(Value x, const Shape& order) {
  if (std::ssize(order) != x.rank() || !AreDistinctAxes(order, x.rank()))
    return Misfit(x);
  if (std::ranges::is_sorted(order)) return x;
  Shape shape;
  for (const int64_t axis : order) shape.push_back(x.dim(axis));
  return x.builder().Emit("stablehlo.transpose", {x}, {x.dtype(), shape},
                          "permutation = " + ArrayText(order));
}

Value Reverse(Value x, const Shape& axes) {
  if (!AreDistinctAxes(axes, x.rank())) return Misfit(x);
  if (axes.empty()) return x;
  return x.builder().Emit("stablehlo.reverse", {x}, x.type(),
                          "dimensions = " + ArrayText(axes));
}

Value Concat(const std::vector<Value>& parts, int64_t axis) {
  const Value first = parts[0];
  if (axis < 0 || axis >= first.rank()) return Misfit(first);
  if (parts.size() == 1) return first;
  TensorType type = first.type();
  int64_t length = 0;
  for (const Value part : parts) {
    length += type.shape[axis] = part.dim(axis);
    if (part.type() != type) return Misfit(first);
  }
  type.shape[axis] = length;
  return first.builder().Emit("stablehlo.concatenate", parts, type,
                              absl::StrCat("dimension = ", axis, " : i64"));
}

Value Slice(Value x, const Shape& begin, const Shape& end, Shape strides) {
  if (strides.empty()) strides.assign(x.rank(), 1);
  if (std::ssize(begin) != x.rank() || end.size() != begin.size() ||
      strides.size() != begin.size())
    return Misfit(x);
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (begin[axis] < 0 || end[axis] < begin[axis] || end[axis] > x.dim(axis) ||
        strides[axis] < 1)
      return Misfit(x);
    shape.push_back((end[axis] - begin[axis] + strides[axis] - 1) /
                    strides[axis]);
  }
  if (shape == x.shape()) return x;
  return x.builder().Emit("stablehlo.slice", {x}, {x.dtype(), shape},
                          absl::StrCat("start_indices = ", ArrayText(begin),
                                       ", limit_indices = ", ArrayText(end),
                                       ", strides = ", ArrayText(strides)));
}

Value SliceAlong(Value x, int64_t axis, int64_t begin, int64_t end) {
  if (axis < 0 || axis >= x.rank()) return Misfit(x);
  Shape begins(x.rank(), 0);
  Shape ends = x.shape();
  begins[axis] = begin;
  ends[axis] = end;
  return Slice(x, begins, ends);
}

Value Pad(Value x, Value padding, const Shape& before, const Shape& after,
          Shape between) {
  constexpr int64_t kMostPadding = int64_t{1} << 31;
  if (between.empty()) between.assign(x.rank(), 0);
  if (padding.type() != TensorType{x.dtype()} ||
      std::ssize(before) != x.rank() || after.size() != before.size() ||
      between.size() != before.size())
    return Misfit(x);
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto [least, most] =
        std::minmax({before[axis], after[axis], between[axis]});
    if (least < 0 || most > kMostPadding ||
        NumElements({x.dim(axis), between[axis] + 2}) < 0)
      return Misfit(x);
    shape.push_back(before[axis] + x.dim(axis) + after[axis] +
                    std::max<int64_t>(x.dim(axis) - 1, 0) * between[axis]);
  }
  if (shape == x.shape()) return x;
  return x.builder().Emit(
      "stablehlo.pad", {x, padding}, {x.dtype(), shape},
      absl::StrCat("edge_padding_low = ", ArrayText(before),
                   ", edge_padding_high = ", ArrayText(after),
                   ", interior_padding = ", ArrayText(between)));
}

Value DynamicSlice(Value x, const std::vector<Value>& starts,
                   const Shape& sizes) {
  const auto operands = WithStarts({x}, starts, sizes);
  if (!operands) return Misfit(x);
  if (sizes == x.shape()) return x;
  return x.builder().Emit("stablehlo.dynamic_slice", *operands,
                          {x.dtype(), sizes},
                          "slice_sizes = " + ArrayText(sizes));
}

Value DynamicUpdate(Value x, Value update, const std::vector<Value>& starts) {
  const auto operands = WithStarts({x, update}, starts, update.shape());
  if (!operands || x.dtype() != update.dtype()) return Misfit(x);
  if (update.shape() == x.shape()) return update;
  return x.builder().Emit("stablehlo.dynamic_update_slice", *operands,
                          x.type());
}

Value RowAt(Value x, Value index) {
  if (x.rank() == 0) return Misfit(x);
  return Reshape(DynamicSlice(x, StartsOfRow(x, index), AsOneRow(x.shape())),
                 Shape(x.shape().begin() + 1, x.shape().end()));
}

Value WithRowAt(Value x, Value row, Value index) {
  if (x.rank() == 0 ||
      row.shape() != Shape(x.shape().begin() + 1, x.shape().end()))
    return Misfit(x);
  return DynamicUpdate(x, Reshape(row, AsOneRow(x.shape())),
                       StartsOfRow(x, index));
}

}  // namespace troupe::hlo
