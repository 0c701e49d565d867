#include "runtime/graph/node_evaluator.h"

#include <memory>

namespace troupe {

absl::StatusOr<std::vector<Tensor>> NodeEvaluator::Evaluate(
    const Node& node, std::vector<Tensor> inputs) {
  KernelSetup setup = {.name = node.name,
                       .op = node.op,
                       .attrs = node.attrs,
                       .input_is_constant = std::vector<bool>(inputs.size()),
                       .environment = {&device_, &resources_, &no_files_}};
  std::vector<KernelContext::Input> slots;
  for (Tensor& input : inputs) {
    setup.input_types.push_back(input.dtype());
    slots.push_back({&input, /*last_use=*/false});
  }
  for (const PortType& type : node.output_types)
    setup.output_types.push_back(type.dtype);
  // A kernel's factory may change its setup.
  const std::vector<DType> output_types = setup.output_types;
  TROUPE_ASSIGN_OR_RETURN(const std::unique_ptr<Kernel> kernel,
                          device_.kernels().Create(setup));
  std::vector<Tensor> outputs(output_types.size());
  const StopSignal never;
  KernelContext context(slots, absl::MakeSpan(outputs), output_types.data(),
                        device_, never);
  TROUPE_RETURN_IF_ERROR(kernel->Compute(context));
  return outputs;
}

}  // namespace troupe
