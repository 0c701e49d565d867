#include "partition/optimize/fold.h"

#include <memory>
#include <utility>

namespace troupe {
namespace {

constexpr size_t kMaxGrowthBytes = size_t{64} << 10;

// Bounds the waste of computing something that then proves too large.
constexpr int64_t kScratchBytes = int64_t{48} << 20;

}  // namespace

ConstantFolder::ConstantFolder(const KernelRegistry& kernels)
    : device_(kernels, {.memory_limit = kScratchBytes}) {}

std::optional<std::vector<Tensor>> ConstantFolder::Fold(const Node& node) {
  std::vector<Tensor> inputs;
  size_t allowance = kMaxGrowthBytes;
  for (const Output& input : node.inputs) {
    if (input.node->role != NodeRole::kConst) return std::nullopt;
    inputs.push_back(input.node->attrs.TensorValue("value"));
    if (!inputs.back().has_value() ||
        inputs.back().dtype() != input.type().dtype)
      return std::nullopt;
    allowance += inputs.back().bytes();
  }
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
  const absl::StatusOr<std::unique_ptr<Kernel>> kernel =
      device_.kernels().Create(setup);
  std::vector<Tensor> outputs(output_types.size());
  const StopSignal never;
  KernelContext context(slots, absl::MakeSpan(outputs), output_types.data(),
                        device_, never);
  if (!kernel.ok() || !(*kernel)->Compute(context).ok()) return std::nullopt;
  // Copies leave the scratch memory free for the next node.
  for (Tensor& output : outputs) {
    if (output.bytes() > allowance) return std::nullopt;
    absl::StatusOr<Tensor> copy = output.Clone();
    if (!copy.ok()) return std::nullopt;
    output = *std::move(copy);
  }
  return outputs;
}

}  // namespace troupe
