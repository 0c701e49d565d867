#include "runtime/stablehlo/rule.h"

#include "runtime/kernels/common/arguments.h"

namespace troupe::hlo {

absl::Status Unfit() {
  return Unimplemented("it has no translation for these inputs");
}

Value OpContext::In(int input) const {
  const auto* value = As<Value>(input);
  if (value == nullptr)
    return builder().Fail("it takes a value that only the host can hold");
  return widens_ ? Widen(*value) : *value;
}

std::vector<Value> OpContext::Inputs(int begin, int end) const {
  std::vector<Value> values;
  for (int input = begin; input < end; ++input) values.push_back(In(input));
  return values;
}

absl::StatusOr<Tensor> OpContext::Elements(int input) const {
  TROUPE_REQUIRE(As<Value>(input) != nullptr);
  return translator_.ElementsOf(*As<Value>(input));
}

absl::StatusOr<Shape> OpContext::Ints(int input) const {
  TROUPE_ASSIGN_OR_RETURN(const Tensor tensor, Elements(input));
  return ReadInts(tensor, "an input");
}

absl::StatusOr<Shape> OpContext::IntVector(int input) const {
  TROUPE_REQUIRE(In(input).rank() == 1);
  return Ints(input);
}

absl::StatusOr<int64_t> OpContext::Int(int input) const {
  TROUPE_REQUIRE(In(input).rank() == 0);
  TROUPE_ASSIGN_OR_RETURN(const Shape items, Ints(input));
  return items[0];
}

absl::StatusOr<int> OpContext::Axis(int input, int rank) const {
  TROUPE_ASSIGN_OR_RETURN(const int64_t axis, Int(input));
  return NormalizeAxis(axis, rank);
}

Value OpContext::Indices(int input) const {
  const Value indices = In(input);
  if (!IsInteger(indices.dtype()) || indices.dtype() == DType::kUint64)
    Misfit(indices);
  return Convert(indices, DType::kInt64);
}

void OpContext::CheckIndices(Value indices, int64_t count) const {
  Check(indices >= 0);
  Check(indices < builder().Integer(indices.dtype(), count));
}

Value OpContext::WithoutPadding(Value indices) const {
  if (!live_rows_) return indices;
  const Value rows = Iota(builder(), {DType::kInt32, indices.shape()}, 0);
  return Select(rows < live_rows_, indices, Number(indices, -1));
}

absl::StatusOr<Value> OpContext::Read(int input, DType dtype) const {
  const auto* handle = As<Handle>(input);
  if (handle == nullptr)
    return Unimplemented("it uses state that only the host can hold");
  const Value value = translator_.variable(*handle).value;
  if (!value || value.dtype() != dtype)
    return Unimplemented("its variable holds no ", dtype, " value");
  return widens_ ? Widen(value) : value;
}

absl::Status OpContext::Write(int input, Value value,
                              std::function<Value(Value)> if_passed) {
  const auto* handle = As<Handle>(input);
  TROUPE_REQUIRE(handle != nullptr);
  if (const Value before = translator_.variable(*handle).value) {
    if (widens_ && IsFloating(before.dtype()))
      value = Convert(value, before.dtype());
    TROUPE_REQUIRE(value.dtype() == before.dtype());
  }
  TROUPE_RETURN_IF_ERROR(builder().status());
  translator_.Write(*handle, value, std::move(if_passed));
  if (input == 0 && num_outputs() > 0) outputs_ = {*handle};
  return absl::OkStatus();
}

absl::Status OpContext::GiveInts(const Shape& numbers) {
  return Give(builder().Constant(
      output_type() == DType::kInt64
          ? Tensor::Vector(std::vector<int64_t>(numbers.begin(), numbers.end()))
          : Tensor::Vector(
                std::vector<int32_t>(numbers.begin(), numbers.end()))));
}

absl::Status OpContext::GiveEvaluated(std::vector<Tensor> inputs) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs,
                          translator_.Evaluate(node_, std::move(inputs)));
  for (const Tensor& output : outputs) {
    TROUPE_ASSIGN_OR_RETURN(const Tensor kept, output.Clone());
    outputs_.emplace_back(builder().Constant(kept));
  }
  return absl::OkStatus();
}

absl::StatusOr<Symbols> OpContext::TakeOutputs() {
  TROUPE_REQUIRE(std::ssize(outputs_) == num_outputs());
  for (int i = 0; i < num_outputs(); ++i) {
    auto* value = std::get_if<Value>(&outputs_[i]);
    if (value == nullptr) continue;
    if (IsFloating(value->dtype()) && IsFloating(output_type(i)))
      *value = Convert(*value, output_type(i));
    TROUPE_REQUIRE(value->dtype() == output_type(i));
  }
  return std::move(outputs_);
}

Rule FindRule(const Node& node) {
  static const Rules* const kRules = [] {
    auto* rules = new Rules;
    for (const auto add :
         {AddArithmeticRules, AddBranchRules,        AddConvolutionRules,
          AddExchangeRules,   AddImageRules,         AddIndexRules,
          AddJoinRules,       AddListRules,          AddLoopRules,
          AddMatrixRules,     AddNormalizationRules, AddOptimizerRules,
          AddPoolingRules,    AddProductRules,       AddRandomRules,
          AddReductionRules,  AddShapeRules,         AddSliceRules,
          AddUniqueRules,     AddVariableRules})
      add(*rules);
    return rules;
  }();
  return kRules->Find(node.op);
}

}  // namespace troupe::hlo
