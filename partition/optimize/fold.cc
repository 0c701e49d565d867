#include "partition/optimize/fold.h"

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
    : budget_(FoldingBudget(graph)), evaluator_(kernels, kScratchBytes) {}

std::optional<std::vector<Tensor>> ConstantFolder::Fold(const Node& node) {
  std::vector<Tensor> inputs;
  for (const Output& input : node.inputs) {
    if (input.node->role != NodeRole::kConst) return std::nullopt;
    inputs.push_back(input.node->attrs.TensorValue("value"));
    if (!inputs.back().has_value() ||
        inputs.back().dtype() != input.type().dtype)
      return std::nullopt;
  }
  return Fold(node, inputs);
}

std::optional<std::vector<Tensor>> ConstantFolder::Fold(
    const Node& node, const std::vector<Tensor>& inputs) {
  absl::StatusOr<std::vector<Tensor>> evaluated =
      evaluator_.Evaluate(node, inputs);
  if (!evaluated.ok()) return std::nullopt;
  std::vector<Tensor> outputs = *std::move(evaluated);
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
