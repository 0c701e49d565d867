#include "partition/optimize/fold.h"

#include <memory>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "runtime/device/string_memory.h"

namespace troupe {
namespace {

constexpr int64_t kMaxGrowthBytes = int64_t{64} << 10;

// A node may always become this much, so that shapes are folded in any graph.
constexpr int64_t kFreeBytes = 256;

// Bounds the waste of computing something that then proves too large.
constexpr int64_t kScratchBytes = int64_t{48} << 20;

// Enough to take each constant through a few ops, such as a cast and a
// transposition, and to fill some small tensors.
int64_t FoldingBudget(const Graph& graph) {
  constexpr int64_t kLeast = int64_t{16} << 10;
  constexpr int64_t kCopies = 4;
  int64_t bytes = kLeast + kFreeBytes * graph.size();
  absl::flat_hash_set<const void*> seen;
  for (const auto& node : graph.nodes()) {
    if (node->role != NodeRole::kConst) continue;
    const Tensor value = node->attrs.TensorValue("value");
    if (seen.insert(value.raw()).second)
      bytes += kCopies * BytesWithCharacters(value);
  }
  return bytes;
}

}  // namespace

ConstantFolder::ConstantFolder(const KernelRegistry& kernels,
                               const Graph& graph)
    : budget_(FoldingBudget(graph)),
      device_(kernels, {.memory_limit = kScratchBytes}) {}

std::optional<std::vector<Tensor>> ConstantFolder::Fold(const Node& node) {
  std::vector<Tensor> inputs;
  for (const Output& input : node.inputs) {
    if (input.node->role != NodeRole::kConst) return std::nullopt;
    inputs.push_back(input.node->attrs.TensorValue("value"));
    if (!inputs.back().has_value() ||
        inputs.back().dtype() != input.type().dtype)
      return std::nullopt;
  }
  return Fold(node, std::move(inputs));
}

std::optional<std::vector<Tensor>> ConstantFolder::Fold(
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
  const absl::StatusOr<std::unique_ptr<Kernel>> kernel =
      device_.kernels().Create(setup);
  std::vector<Tensor> outputs(output_types.size());
  const StopSignal never;
  KernelContext context(slots, absl::MakeSpan(outputs), output_types.data(),
                        device_, never);
  if (!kernel.ok() || !(*kernel)->Compute(context).ok()) return std::nullopt;
  int64_t growth = 0;
  for (const Tensor& output : outputs) growth += BytesWithCharacters(output);
  const int64_t cost = growth > kFreeBytes ? growth : 0;
  for (const Tensor& input : inputs) growth -= BytesWithCharacters(input);
  if (growth > kMaxGrowthBytes || cost > budget_) return std::nullopt;
  budget_ -= cost;
  // Copies leave the scratch memory free for the next node.
  for (Tensor& output : outputs) {
    absl::StatusOr<Tensor> copy = output.Clone();
    if (!copy.ok()) return std::nullopt;
    output = *std::move(copy);
  }
  return outputs;
}

}  // namespace troupe
