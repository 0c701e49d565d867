// Slices. One whose shape is known needs no new module when it moves.
#include <bit>

#include "runtime/kernels/array/strided_slice.h"
#include "runtime/stablehlo/rule.h"

namespace troupe::hlo {
namespace {

Value ItemOf(Value vector, int64_t index) {
  return Reshape(SliceAlong(vector, 0, index, index + 1), {});
}

absl::Status SliceRule(OpContext& op) {
  const Value x = op.In(0);
  TROUPE_ASSIGN_OR_RETURN(Shape sizes, op.IntVector(2));
  TROUPE_REQUIRE(std::ssize(sizes) == x.rank() &&
                 op.In(1).shape() == Shape{x.rank()});
  if (!op.In(1).is_constant() && std::ranges::count(sizes, -1) == 0) {
    std::vector<Value> starts;
    for (int axis = 0; axis < x.rank(); ++axis) {
      TROUPE_REQUIRE(sizes[axis] >= 0);
      starts.push_back(ItemOf(op.Indices(1), axis));
      op.CheckIndices(starts.back(), x.dim(axis) - sizes[axis] + 1);
    }
    return op.Give(DynamicSlice(x, starts, sizes));
  }
  TROUPE_ASSIGN_OR_RETURN(const Shape begin, op.Ints(1));
  for (int axis = 0; axis < x.rank(); ++axis) {
    TROUPE_REQUIRE(begin[axis] >= 0 && begin[axis] <= x.dim(axis) &&
                   sizes[axis] <= x.dim(axis));
    sizes[axis] = sizes[axis] == -1 ? x.dim(axis) : begin[axis] + sizes[axis];
  }
  return op.Give(Slice(x, begin, sizes));
}

// What inputs 1 to 3 pick of a tensor, with all steps going forward.
struct Box {
  ResolvedSlice slice;
  Shape begin;
  Shape end;
  Shape steps;
  Shape reversed;  // The axes that the slice walks backward.
  // If it is not empty, these are where it starts, and its steps are one.
  std::vector<Value> starts;
};

// For a slice such as x[:, i], which takes single indices and whole axes alone:
// the axis that each index is for, by its item.
std::optional<std::map<int, int>> IndexedAxes(const SliceMasks& masks,
                                              int64_t items, int rank) {
  if (items >= 32) return std::nullopt;
  const uint32_t named =
      ((1U << items) - 1) & ~masks.ellipsis & ~masks.new_axis;
  if ((named & ~masks.shrink_axis & ~(masks.begin & masks.end)) != 0)
    return std::nullopt;
  std::map<int, int> axes;
  for (int item = 0, axis = 0; item < items; ++item) {
    if ((masks.ellipsis >> item & 1) != 0) axis += rank - std::popcount(named);
    if ((named >> item & 1) == 0) continue;
    if ((masks.shrink_axis >> item & 1) != 0) axes[item] = axis;
    ++axis;
  }
  return axes;
}

absl::StatusOr<Box> BoxOf(const OpContext& op, const Shape& shape) {
  const SliceMasks masks(op.attrs());
  const int rank = static_cast<int>(shape.size());
  TROUPE_REQUIRE(NumElements(shape) >= 0);
  TROUPE_ASSIGN_OR_RETURN(const Tensor steps, op.Elements(3));
  TROUPE_REQUIRE(op.In(1).shape() == steps.shape() &&
                 op.In(2).shape() == steps.shape());
  std::optional<std::map<int, int>> indexed;
  if (!op.In(1).is_constant() || !op.In(2).is_constant())
    indexed = IndexedAxes(masks, steps.size(), rank);
  Tensor begin = Tensor::Vector(std::vector<int64_t>(steps.size()));
  Tensor end = begin;
  if (!indexed) {
    TROUPE_ASSIGN_OR_RETURN(begin, op.Elements(1));
    TROUPE_ASSIGN_OR_RETURN(end, op.Elements(2));
  }
  Box box;
  TROUPE_ASSIGN_OR_RETURN(box.slice,
                          ResolveStridedSlice(begin, end, steps, masks, shape));
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t step = box.slice.steps[axis];
    const int64_t reach =
        std::max<int64_t>(box.slice.extents[axis] - 1, 0) * step;
    if (step < 0) box.reversed.push_back(axis);
    box.steps.push_back(std::abs(step));
    box.begin.push_back(box.slice.begin[axis] + std::min<int64_t>(reach, 0));
    box.end.push_back(box.begin[axis] + std::abs(reach) +
                      (box.slice.extents[axis] > 0 ? 1 : 0));
  }
  if (!indexed) return box;
  TROUPE_REQUIRE(box.steps == Shape(rank, 1));
  box.starts.assign(rank, op.builder().Integer(DType::kInt64, 0));
  for (const auto& [item, axis] : *indexed) {
    const Value index = ItemOf(op.Indices(1), item);
    box.starts[axis] =
        Select(index < 0,
               index + op.builder().Integer(DType::kInt64, shape[axis]), index);
    op.CheckIndices(box.starts[axis], shape[axis]);
  }
  return box;
}

// `x` with `part`, which has the slice's shape, in the box.
Value WithBox(Value x, const Box& box, Value part) {
  part = Reverse(Reshape(part, box.slice.extents), box.reversed);
  if (part.size() == 0) return x;
  std::vector<Value> starts = box.starts;
  Shape after;
  Shape between;
  for (int axis = 0; axis < std::ssize(box.begin); ++axis) {
    if (box.starts.empty())
      starts.push_back(x.builder().Integer(DType::kInt64, box.begin[axis]));
    after.push_back(x.dim(axis) - box.end[axis]);
    between.push_back(box.steps[axis] - 1);
  }
  if (between == Shape(between.size(), 0))
    return DynamicUpdate(x, part, starts);
  const auto spread = [&](Value value) {
    return Pad(value, Number(value, 0), box.begin, after, between);
  };
  const Value inside =
      BroadcastTo(x.builder().Integer(DType::kBool, 1), part.shape());
  return Select(spread(inside), spread(part), x);
}

absl::Status StridedSlice(OpContext& op) {
  const Value x = op.In(0);
  TROUPE_ASSIGN_OR_RETURN(const Box box, BoxOf(op, x.shape()));
  const Value part = box.starts.empty()
                         ? Slice(x, box.begin, box.end, box.steps)
                         : DynamicSlice(x, box.starts, box.slice.extents);
  return op.Give(Reshape(Reverse(part, box.reversed), box.slice.shape));
}

absl::Status StridedSliceGrad(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const Shape shape, op.IntVector(0));
  TROUPE_ASSIGN_OR_RETURN(const Box box, BoxOf(op, shape));
  TROUPE_REQUIRE(op.In(4).shape() == box.slice.shape);
  return op.Give(
      WithBox(Zeros(op.builder(), {op.output_type(), shape}), box, op.In(4)));
}

absl::Status AssignSlice(OpContext& op) {
  const Value part = op.In(4);
  const bool is_variable = op.As<Value>(0) == nullptr;
  TROUPE_ASSIGN_OR_RETURN(const Value x,
                          is_variable ? op.Read(0, part.dtype()) : op.In(0));
  TROUPE_ASSIGN_OR_RETURN(const Box box, BoxOf(op, x.shape()));
  const Value updated = WithBox(x, box, BroadcastTo(part, box.slice.shape));
  return is_variable ? op.Write(0, updated) : op.Give(updated);
}

// One scalar for each axis of input 0.
absl::StatusOr<std::vector<Value>> StartsIn(const OpContext& op, int input) {
  const int rank = op.In(0).rank();
  TROUPE_REQUIRE(op.In(input).shape() == Shape{rank});
  std::vector<Value> starts(rank);
  for (int axis = 0; axis < rank; ++axis)
    starts[axis] = ItemOf(op.Indices(input), axis);
  return starts;
}

absl::Status XlaDynamicSlice(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Value> starts, StartsIn(op, 1));
  TROUPE_ASSIGN_OR_RETURN(const Shape sizes, op.IntVector(2));
  return op.Give(DynamicSlice(op.In(0), starts, sizes));
}

absl::Status XlaDynamicUpdateSlice(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Value> starts, StartsIn(op, 2));
  return op.Give(DynamicUpdate(op.In(0), op.In(1), starts));
}

}  // namespace

void AddSliceRules(Rules& rules) {
  rules.Add("XlaDynamicSlice", {XlaDynamicSlice});
  rules.Add("XlaDynamicUpdateSlice", {XlaDynamicUpdateSlice});
  rules.Add("Slice", {SliceRule});
  rules.Add("StridedSlice", {StridedSlice});
  rules.Add("StridedSliceGrad", {StridedSliceGrad});
  rules.Add(
      "ResourceStridedSliceAssign StridedSliceAssign TensorStridedSliceUpdate",
      {AssignSlice});
}

}  // namespace troupe::hlo
