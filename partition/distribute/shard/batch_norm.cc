#include "partition/distribute/shard/batch_norm.h"

#include <vector>

#include "partition/distribute/shard/effects.h"
#include "partition/rewrite/pattern.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

// The Mean of which `variance` takes the mean squared difference, or null.
const Node* MeanUnder(const Node& variance) {
  if (!Matches(variance, "Mean(SquaredDifference(_, StopGradient(Mean)))"))
    return nullptr;
  const Node& squares = *variance.inputs[0].node;
  const Node& mean = *squares.inputs[1].node->inputs[0].node;
  return mean.inputs[0] == squares.inputs[0] ? &mean : nullptr;
}

bool NormalizesAndIsKept(const Node& variance,
                         const std::vector<std::vector<Consumer>>& consumers) {
  constexpr size_t kMostNodes = 64;
  bool normalizes = false;
  bool is_kept = false;
  std::vector<const Node*> open = {&variance};
  absl::flat_hash_set<const Node*> seen;
  for (size_t next = 0; next < open.size() && next < kMostNodes; ++next) {
    for (const auto& [node, input] : consumers[open[next]->id]) {
      if (input == Consumer::kControl || !seen.insert(node).second) continue;
      const OpTraits& traits = node->traits();
      if (traits.elementwise == Arithmetic::kRsqrt) {
        normalizes = true;
      } else if (WritesVariable(*node)) {
        is_kept = true;
      } else if (traits.is_elementwise() || traits.reshapes ||
                 (node->IsIdentity() && !traits.stops_gradient) ||
                 node->role == NodeRole::kSwitch ||
                 node->role == NodeRole::kMerge) {
        open.push_back(node);
      }
    }
  }
  return normalizes && is_kept;
}

}  // namespace

absl::flat_hash_set<const Node*> BatchNormStatistics(const Graph& graph) {
  const std::vector<std::vector<Consumer>> consumers = ConsumersOf(graph);
  absl::flat_hash_set<const Node*> means;
  for (const auto& node : graph.nodes()) {
    const Node* mean = MeanUnder(*node);
    if (mean != nullptr && NormalizesAndIsKept(*node, consumers))
      means.insert({mean, node.get()});
  }
  return means;
}

}  // namespace troupe
