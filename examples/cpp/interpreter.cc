// A host program that hands its nodes to a Delegate, and lends it a routine of
// its own as the body of a loop.
#include <troupe/delegate.h>

#include <iostream>
#include <vector>

namespace {

using troupe::AttrValue;
using troupe::DType;
using troupe::Tensor;

absl::Status RunNodes(troupe::Delegate& delegate) {
  const troupe::HostGraph program = {
      .inputs = {{0, DType::kFloat}},
      .nodes = {{.index = 0, .op = "Square", .inputs = {0}, .outputs = {1}},
                {.index = 1, .op = "AddV2", .inputs = {0, 1}, .outputs = {2}}},
      .outputs = {2}};
  TROUPE_ASSIGN_OR_RETURN(const auto segment, delegate.Compile(program));

  const troupe::HostContext context = &program;
  const float memory[] = {1, 2, 3};
  troupe::BufferMap& buffers = delegate.GetBufferMap(context);
  TROUPE_ASSIGN_OR_RETURN(buffers[0],
                          Tensor::Borrow(DType::kFloat, {3}, memory));
  delegate.PlanReleases(context, program);
  TROUPE_RETURN_IF_ERROR(delegate.Invoke(context, segment));
  for (const float value : buffers[2].flat<float>()) std::cout << value << "\n";
  delegate.Forget(context);
  return absl::OkStatus();
}

// Halves a number until it is zero.
absl::Status RunLoop(troupe::Delegate& delegate) {
  const troupe::HostGraph is_not_zero = {
      .name = "is_not_zero", .inputs = {{0, DType::kInt32}}, .outputs = {0}};
  const troupe::HostRoutine halve = {
      .name = "halve",
      .input_types = {DType::kInt32},
      .output_types = {DType::kInt32},
      .run = [](absl::Span<const Tensor> inputs) {
        const int32_t number = inputs[0].scalar<int32_t>();
        std::cout << "halving " << number << "\n";
        return std::vector{Tensor::Scalar(number / 2)};
      }};
  TROUPE_RETURN_IF_ERROR(delegate.RegisterFunctions({is_not_zero}));
  TROUPE_RETURN_IF_ERROR(delegate.RegisterRoutines({halve}));

  troupe::Attributes loop;
  loop.Set("cond", AttrValue::Function({"is_not_zero"}));
  loop.Set("body", AttrValue::Function({"halve"}));
  return delegate.Execute("While", {Tensor::Scalar(5)}, loop).status();
}

absl::Status Run() {
  troupe::Delegate delegate;
  TROUPE_RETURN_IF_ERROR(delegate.Prepare({.threads = 1}));
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Tensor> root,
                          delegate.Execute("Sqrt", {Tensor::Scalar(49.0)}));
  std::cout << root[0].scalar<double>() << "\n";
  TROUPE_RETURN_IF_ERROR(RunNodes(delegate));
  return RunLoop(delegate);
}

}  // namespace

int main() {
  const absl::Status status = Run();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
