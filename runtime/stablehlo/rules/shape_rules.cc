// Ops that ask or change a tensor's shape, or make a tensor from one.
#include <cstdlib>

#include "runtime/kernels/common/arguments.h"
#include "runtime/stablehlo/rule.h"

namespace troupe::hlo {
namespace {

// A tensor of the value's shape for a kernel that reads no elements.
absl::StatusOr<Tensor> StandIn(Value value) {
  return Tensor::Borrow(value.dtype(), value.shape(), nullptr);
}

absl::Status FromShapes(OpContext& op) {
  std::vector<Tensor> inputs(op.num_inputs());
  for (int i = 0; i < op.num_inputs(); ++i) {
    const Value value = op.As<Value>(i) != nullptr ? op.In(i) : Value();
    // A list is a scalar.
    TROUPE_REQUIRE(value || op.As<List>(i) != nullptr);
    TROUPE_ASSIGN_OR_RETURN(inputs[i],
                            value ? StandIn(value) : Tensor::Scalar(0));
  }
  return op.GiveEvaluated(std::move(inputs));
}

// For ops that are used only to work out shapes.
absl::Status FromElements(OpContext& op) {
  std::vector<Tensor> inputs(op.num_inputs());
  for (int i = 0; i < op.num_inputs(); ++i) {
    TROUPE_ASSIGN_OR_RETURN(inputs[i], op.Elements(i));
  }
  return op.GiveEvaluated(std::move(inputs));
}

// The host's kernel gives the new shape without reading an element.
absl::Status ChangeShape(OpContext& op) {
  const Value x = op.In(0);
  std::vector<Tensor> inputs(op.num_inputs());
  TROUPE_ASSIGN_OR_RETURN(inputs[0], StandIn(x));
  for (int i = 1; i < op.num_inputs(); ++i) {
    TROUPE_ASSIGN_OR_RETURN(inputs[i], op.Elements(i));
  }
  TROUPE_ASSIGN_OR_RETURN(
      const std::vector<Tensor> outputs,
      op.translator().Evaluate(op.node(), std::move(inputs)));
  return op.Give(Reshape(x, outputs[0].shape()));
}

absl::Status Fill(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const Shape shape, op.IntVector(0));
  TROUPE_REQUIRE(op.In(1).rank() == 0);
  return op.Give(BroadcastTo(op.In(1), shape));
}

// Floats are left to the host, whose sums decide their count and rounding.
absl::Status Range(OpContext& op) {
  if (IsFloating(op.output_type())) return FromElements(op);
  constexpr int64_t kMostMagnitude = int64_t{1} << 60;
  Shape bounds;
  for (int i = 0; i < 3; ++i) {
    TROUPE_ASSIGN_OR_RETURN(bounds.emplace_back(), op.Int(i));
    TROUPE_REQUIRE(bounds[i] > -kMostMagnitude && bounds[i] < kMostMagnitude);
  }
  const int64_t span = bounds[1] - bounds[0];
  const int64_t step = bounds[2];
  TROUPE_REQUIRE(step != 0 && (span == 0 || (span > 0) == (step > 0)));
  const int64_t count = (std::abs(span) + std::abs(step) - 1) / std::abs(step);
  return op.Give(Iota(op.builder(), {op.output_type(), {count}}, 0) * op.In(2) +
                 op.In(0));
}

absl::Status Tile(OpContext& op) {
  const Value x = op.In(0);
  TROUPE_ASSIGN_OR_RETURN(const Shape multiples, op.IntVector(1));
  TROUPE_REQUIRE(std::ssize(multiples) == x.rank());
  Shape spread;
  Shape own_axes;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (multiples[axis] != 1) spread.push_back(multiples[axis]);
    own_axes.push_back(std::ssize(spread));
    spread.push_back(x.dim(axis));
    shape.push_back(NumElements({multiples[axis], x.dim(axis)}));
  }
  return op.Give(Reshape(BroadcastAlong(x, spread, own_axes), shape));
}

absl::Status TransposeRule(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const Shape order, op.IntVector(1));
  return op.Give(Transpose(op.In(0), order));
}

absl::Status ReverseRule(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(Shape axes, op.IntVector(1));
  for (int64_t& axis : axes) {
    TROUPE_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, op.In(0).rank()));
  }
  return op.Give(Reverse(op.In(0), axes));
}

absl::Status OneHot(OpContext& op) {
  const Value indices = op.Indices(0);
  TROUPE_ASSIGN_OR_RETURN(const int64_t depth, op.Int(1));
  const int64_t given = op.attrs().Int("axis");
  const int64_t axis = given == -1 ? indices.rank() : given;
  TROUPE_REQUIRE(axis >= 0 && axis <= indices.rank() && op.In(2).rank() == 0 &&
                 op.In(3).rank() == 0);
  Shape shape = indices.shape();
  shape.insert(shape.begin() + axis, 1);
  const Value column = Reshape(indices, shape);
  shape[axis] = depth;
  return op.Give(
      Select(Equal(column, Iota(op.builder(), {DType::kInt64, shape}, axis)),
             op.In(2), op.In(3)));
}

}  // namespace

void AddShapeRules(Rules& rules) {
  rules.Add("Rank Shape ShapeN Size _Share", {FromShapes});
  rules.Add(
      "BroadcastArgs BroadcastGradientArgs ConcatOffset InvertPermutation "
      "LinSpace ListDiff _CheckRows _ScaleSizes",
      {FromElements});
  rules.Add("EnsureShape ExpandDims Reshape Squeeze", {ChangeShape});
  rules.Add("DeepCopy GuaranteeConst Snapshot",
            {[](OpContext& op) { return op.Give(op.In(0)); }});
  rules.Add("NoOp", {[](OpContext& /*op*/) { return absl::OkStatus(); }});
  rules.Add("Fill", {Fill});
  rules.Add(
      "OnesLike", {[](OpContext& op) {
        return op.Give(BroadcastTo(Number(op.In(0), 1), op.In(0).shape()));
      }});
  rules.Add("BroadcastTo", {[](OpContext& op) -> absl::Status {
              TROUPE_ASSIGN_OR_RETURN(const Shape shape, op.IntVector(1));
              return op.Give(BroadcastTo(op.In(0), shape));
            }});
  rules.Add("Empty", {[](OpContext& op) -> absl::Status {
              TROUPE_ASSIGN_OR_RETURN(const Shape shape, op.IntVector(0));
              return op.Give(Zeros(op.builder(), {op.output_type(), shape}));
            }});
  rules.Add("Range", {Range});
  rules.Add("Tile", {Tile});
  rules.Add("Transpose", {TransposeRule});
  rules.Add("ReverseV2", {ReverseRule});
  rules.Add("OneHot", {OneHot});
}

}  // namespace troupe::hlo
