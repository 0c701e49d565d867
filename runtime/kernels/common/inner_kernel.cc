#include "runtime/kernels/common/inner_kernel.h"

#include <utility>

#include "runtime/kernels/builtin_kernels.h"

namespace troupe {

InnerKernel::InnerKernel(KernelSetup& outer, const std::string& op,
                         Attributes attrs, std::vector<DType> input_types,
                         std::vector<DType> output_types)
    : output_types_(std::move(output_types)) {
  KernelSetup setup = {.name = outer.name,
                       .op = op,
                       .attrs = std::move(attrs),
                       .input_types = std::move(input_types),
                       .output_types = output_types_,
                       .environment = outer.environment};
  setup.input_is_constant.resize(setup.input_types.size());
  absl::StatusOr<std::unique_ptr<Kernel>> kernel =
      BuiltinKernels().Create(setup);
  outer.Fail(kernel.status());
  if (kernel.ok()) kernel_ = *std::move(kernel);
}

absl::StatusOr<std::vector<Tensor>> InnerKernel::Run(
    const KernelContext& outer, std::vector<Tensor> inputs) {
  std::vector<KernelContext::Input> slots(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    slots[i] = {&inputs[i], /*last_use=*/true};
  std::vector<Tensor> outputs(output_types_.size());
  KernelContext context(slots, absl::MakeSpan(outputs), output_types_.data(),
                        outer.device(), outer.stop());
  TROUPE_RETURN_IF_ERROR(kernel_->Compute(context));
  return outputs;
}

}  // namespace troupe
