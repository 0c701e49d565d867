// Reading and writing whole variables, and the ops that only check values.
#include "runtime/kernels/common/arguments.h"
#include "runtime/stablehlo/rule.h"

namespace troupe::hlo {
namespace {

absl::Status ReadVariable(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const Value value, op.Read(0, op.output_type()));
  return op.Give(value);
}

absl::Status Assign(OpContext& op) {
  TROUPE_REQUIRE(op.As<Handle>(0) != nullptr);
  const Value before = op.translator().variable(*op.As<Handle>(0)).value;
  // Only a reference variable itself knows the shape that it must start with.
  if (!before && op.node().input_types[0].is_ref)
    return Unimplemented("it gives a reference variable its first value");
  TROUPE_REQUIRE(!before || !op.attrs().Bool("validate_shape") ||
                 before.shape() == op.In(1).shape());
  return op.Write(0, op.In(1));
}

absl::Status Accumulate(OpContext& op, Arithmetic by) {
  TROUPE_ASSIGN_OR_RETURN(const Value value,
                          op.Read(0, op.node().input_types[1].dtype));
  TROUPE_REQUIRE(value.shape() == op.In(1).shape());
  return op.Write(0, Combine(by, value, op.In(1)));
}

absl::Status VariableShape(OpContext& op) {
  TROUPE_REQUIRE(op.As<Handle>(0) != nullptr);
  const Value value = op.translator().variable(*op.As<Handle>(0)).value;
  TROUPE_REQUIRE(value && value.size() < int64_t{1} << 31);
  return op.GiveInts(value.shape());
}

absl::Status IsInitialized(OpContext& op) {
  TROUPE_REQUIRE(op.As<Handle>(0) != nullptr);
  const Value value = op.translator().variable(*op.As<Handle>(0)).value;
  return op.Give(op.builder().Integer(DType::kBool, static_cast<bool>(value)));
}

// The host gives the message of a check that fails.
absl::Status Assert(OpContext& op) {
  TROUPE_REQUIRE(op.In(0).rank() == 0);
  op.Check(op.In(0));
  return absl::OkStatus();
}

absl::Status CheckFinite(OpContext& op) {
  TROUPE_REQUIRE(op.num_inputs() == 1 || op.In(1).size() == 1);  // A step.
  op.Check(IsFinite(op.In(0)));
  return op.num_outputs() > 0 ? op.Give(op.In(0)) : absl::OkStatus();
}

}  // namespace

void AddVariableRules(Rules& rules) {
  rules.Add("ReadVariableOp _ReadRef", {ReadVariable});
  rules.Add("Assign AssignVariableOp", {Assign});
  rules.Add(
      "AssignAdd AssignAddVariableOp",
      {[](OpContext& op) { return Accumulate(op, Arithmetic::kAdd); }, true});
  rules.Add(
      "AssignSub AssignSubVariableOp",
      {[](OpContext& op) { return Accumulate(op, Arithmetic::kSubtract); },
       true});
  rules.Add("VariableShape", {VariableShape});
  rules.Add("IsVariableInitialized VarIsInitializedOp", {IsInitialized});
  rules.Add("DisableCopyOnRead", {[](OpContext& op) {
              TROUPE_REQUIRE(op.As<Handle>(0) != nullptr &&
                             op.translator().variable(*op.As<Handle>(0)).value);
              return absl::OkStatus();
            }});
  rules.Add("Assert", {.translate = Assert, .takes_any_type = true});
  rules.Add("CheckNumerics CheckNumericsV2 _CheckLoss", {CheckFinite});
}

}  // namespace troupe::hlo
