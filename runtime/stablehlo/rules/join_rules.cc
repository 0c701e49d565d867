// Ops that join tensors, divide one, or add to its edges.
#include "runtime/kernels/common/arguments.h"
#include "runtime/stablehlo/rule.h"

namespace troupe::hlo {
namespace {

absl::Status ConcatRule(OpContext& op) {
  const int axis_input = op.node().InputNamed("axis").value_or(0);
  const int first = axis_input == 0 ? 1 : 0;
  const std::vector<Value> parts =
      op.Inputs(first, first + op.num_inputs() - 1);
  TROUPE_ASSIGN_OR_RETURN(const int axis, op.Axis(axis_input, parts[0].rank()));
  return op.Give(Concat(parts, axis));
}

absl::Status Pack(OpContext& op) {
  std::vector<Value> parts = op.Inputs(0, op.num_inputs());
  const Shape item = parts[0].shape();
  TROUPE_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(op.attrs().Int("axis"),
                                                        parts[0].rank() + 1));
  Shape shape = item;
  shape.insert(shape.begin() + axis, 1);
  for (Value& part : parts) {
    TROUPE_REQUIRE(part.shape() == item);
    part = Reshape(part, shape);
  }
  return op.Give(Concat(parts, axis));
}

std::vector<Value> Divided(Value x, int axis, const Shape& sizes) {
  std::vector<Value> parts;
  int64_t begin = 0;
  for (const int64_t size : sizes) {
    parts.push_back(SliceAlong(x, axis, begin, begin + size));
    begin += size;
  }
  return parts;
}

absl::Status Unpack(OpContext& op) {
  const Value x = op.In(0);
  TROUPE_ASSIGN_OR_RETURN(const int axis,
                          NormalizeAxis(op.attrs().Int("axis"), x.rank()));
  TROUPE_REQUIRE(x.dim(axis) == op.num_outputs());
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  std::vector<Value> parts = Divided(x, axis, Shape(op.num_outputs(), 1));
  for (Value& part : parts) part = Reshape(part, shape);
  return op.GiveValues(parts);
}

absl::Status Split(OpContext& op) {
  const Value x = op.In(1);
  TROUPE_ASSIGN_OR_RETURN(const int axis, op.Axis(0, x.rank()));
  const int count = op.num_outputs();
  TROUPE_REQUIRE(x.dim(axis) % count == 0);
  return op.GiveValues(Divided(x, axis, Shape(count, x.dim(axis) / count)));
}

absl::Status SplitBySizes(OpContext& op) {
  const Value x = op.In(0);
  TROUPE_ASSIGN_OR_RETURN(Shape sizes, op.IntVector(1));
  TROUPE_ASSIGN_OR_RETURN(const int axis, op.Axis(2, x.rank()));
  int64_t rest = x.dim(axis);
  int64_t* open = nullptr;
  for (int64_t& size : sizes) {
    TROUPE_REQUIRE(size == -1 ? open == nullptr : size >= 0 && size <= rest);
    if (size == -1) open = &size;
    rest -= std::max<int64_t>(size, 0);
  }
  if (open != nullptr) *open = std::exchange(rest, 0);
  TROUPE_REQUIRE(rest == 0);
  return op.GiveValues(Divided(x, axis, sizes));
}

// An input of `axes` pairs, as the sizes before and the sizes after.
absl::StatusOr<std::pair<Shape, Shape>> EdgeSizes(const OpContext& op,
                                                  int input, int64_t axes) {
  TROUPE_REQUIRE(op.In(input).shape() == Shape{axes, 2});
  TROUPE_ASSIGN_OR_RETURN(const Shape sizes, op.Ints(input));
  std::pair<Shape, Shape> edges;
  for (size_t i = 0; i < sizes.size(); ++i) {
    TROUPE_REQUIRE(sizes[i] >= 0 && sizes[i] < int64_t{1} << 31);
    (i % 2 == 0 ? edges.first : edges.second).push_back(sizes[i]);
  }
  return edges;
}

absl::Status PadRule(OpContext& op) {
  const Value x = op.In(0);
  TROUPE_ASSIGN_OR_RETURN(const auto edges, EdgeSizes(op, 1, x.rank()));
  return op.Give(Pad(x, op.num_inputs() > 2 ? op.In(2) : Number(x, 0),
                     edges.first, edges.second));
}

// How many elements at an edge its mirror image leaves out.
int64_t MirrorOffset(const OpContext& op) {
  return op.attrs().String("mode") == "REFLECT" ? 1 : 0;
}

absl::Status MirrorPad(OpContext& op) {
  Value x = op.In(0);
  TROUPE_ASSIGN_OR_RETURN(const auto edges, EdgeSizes(op, 1, x.rank()));
  const int64_t offset = MirrorOffset(op);
  for (int axis = 0; axis < std::ssize(edges.first); ++axis) {
    const int64_t end = x.dim(axis) - offset;
    x = Concat(
        {Reverse(SliceAlong(x, axis, offset, offset + edges.first[axis]),
                 {axis}),
         x,
         Reverse(SliceAlong(x, axis, end - edges.second[axis], end), {axis})},
        axis);
  }
  return op.Give(x);
}

absl::Status MirrorPadGrad(OpContext& op) {
  Value x = op.In(0);
  TROUPE_ASSIGN_OR_RETURN(const auto edges, EdgeSizes(op, 1, x.rank()));
  const int64_t offset = MirrorOffset(op);
  const int rank = x.rank();
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t before = edges.first[axis];
    const int64_t after = edges.second[axis];
    const int64_t size = x.dim(axis) - before - after;
    const std::vector<Value> parts = Divided(x, axis, {before, size, after});
    const auto folded = [&](Value edge, int64_t begin) {
      Shape low(rank, 0);
      Shape high(rank, 0);
      low[axis] = begin;
      high[axis] = size - begin - edge.dim(axis);
      return Pad(Reverse(edge, {axis}), Number(x, 0), low, high);
    };
    x = parts[1] + folded(parts[0], offset) +
        folded(parts[2], size - offset - after);
  }
  return op.Give(x);
}

absl::Status Roll(OpContext& op) {
  Value x = op.In(0);
  TROUPE_REQUIRE(op.In(1).rank() <= 1 && op.In(1).shape() == op.In(2).shape() &&
                 x.size() > 0);
  TROUPE_ASSIGN_OR_RETURN(const Shape shifts, op.Ints(1));
  TROUPE_ASSIGN_OR_RETURN(const Shape axes, op.Ints(2));
  TROUPE_REQUIRE(x.rank() > 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    TROUPE_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(axes[i], x.rank()));
    const int64_t size = x.dim(axis);
    const int64_t cut = size - (shifts[i] % size + size) % size;
    x = Concat({SliceAlong(x, axis, cut, size), SliceAlong(x, axis, 0, cut)},
               axis);
  }
  return op.Give(x);
}

// Moves blocks of the spatial axes into the batch axis, or out of it. Dilated
// convolutions are written with these.
absl::Status MoveBlocks(OpContext& op, bool to_batch) {
  Value x = op.In(0);
  TROUPE_ASSIGN_OR_RETURN(const Shape block, op.IntVector(1));
  const int64_t count = std::ssize(block);
  TROUPE_ASSIGN_OR_RETURN(auto edges, EdgeSizes(op, 2, count));
  const int64_t blocks = NumElements(block);
  TROUPE_REQUIRE(count > 0 && count < x.rank() && blocks > 0 && x.size() > 0);
  for (Shape* sizes : {&edges.first, &edges.second}) {
    sizes->insert(sizes->begin(), 0);
    sizes->resize(x.rank(), 0);
  }
  if (to_batch) x = Pad(x, Number(x, 0), edges.first, edges.second);
  TROUPE_RETURN_IF_ERROR(op.builder().status());
  // `in_space` has the axes: batch, size 1, block 1, ..., and the rest as one.
  Shape shape = x.shape();
  Shape in_space = {to_batch ? x.dim(0) : x.dim(0) / blocks};
  shape[0] = to_batch ? NumElements({x.dim(0), blocks}) : in_space[0];
  Shape order;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t size = x.dim(i + 1);
    shape[i + 1] = to_batch ? size / block[i] : NumElements({size, block[i]});
    in_space.insert(in_space.end(), {to_batch ? shape[i + 1] : size, block[i]});
    order.push_back(2 * i + 2);
  }
  in_space.push_back(
      DimProduct(x.shape(), static_cast<int>(count) + 1, x.rank()));
  order.push_back(0);
  for (int64_t i = 0; i <= count; ++i) order.push_back(2 * i + 1);
  if (to_batch)
    return op.Give(Reshape(Transpose(Reshape(x, in_space), order), shape));
  Shape in_batch;
  Shape inverse(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) {
    in_batch.push_back(in_space[order[i]]);
    inverse[order[i]] = i;
  }
  x = Reshape(Transpose(Reshape(x, in_batch), inverse), shape);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] -= edges.second[axis];
  return op.Give(Slice(x, edges.first, shape));
}

}  // namespace

void AddJoinRules(Rules& rules) {
  rules.Add("Concat ConcatV2", {ConcatRule});
  rules.Add("Pack", {Pack});
  rules.Add("Unpack", {Unpack});
  rules.Add("Split", {Split});
  rules.Add("SplitV", {SplitBySizes});
  rules.Add("Pad PadV2", {PadRule});
  rules.Add("MirrorPad", {MirrorPad});
  rules.Add("MirrorPadGrad", {MirrorPadGrad, true});
  rules.Add("Roll", {Roll});
  rules.Add("SpaceToBatchND",
            {[](OpContext& op) { return MoveBlocks(op, true); }});
  rules.Add("BatchToSpaceND",
            {[](OpContext& op) { return MoveBlocks(op, false); }});
}

}  // namespace troupe::hlo
