#include "partition/optimize/optimize.h"

#include <vector>

#include "partition/optimize/attention.h"
#include "partition/optimize/fuse.h"
#include "partition/optimize/fuse_blocks.h"
#include "partition/optimize/fuse_gradients.h"
#include "partition/optimize/product_forms.h"
#include "partition/optimize/simplify.h"
#include "partition/optimize/stable_values.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

// What must run whether or not anything reads it.
std::vector<Node*> RootsOf(const Graph& graph) {
  std::vector<bool> is_used(graph.size());
  for (const auto& node : graph.nodes())
    ForEachSource(*node,
                  [&](const Node* source) { is_used[source->id] = true; });
  std::vector<Node*> roots;
  for (const auto& node : graph.nodes()) {
    if (!is_used[node->id] || node->schema->is_stateful ||
        node->traits().loop_condition)
      roots.push_back(node.get());
  }
  return roots;
}

}  // namespace

absl::Status Optimize(Graph& graph, const KernelRegistry& kernels,
                      const OptimizeOptions& options) {
  const std::vector<Node*> roots = RootsOf(graph);
  const auto drop_unused = [&] { graph.Retain(ReachableFrom(graph, roots)); };
  TROUPE_RETURN_IF_ERROR(Simplify(graph, kernels));
  drop_unused();
  if (!options.for_cpu) return absl::OkStatus();
  bool restated = false;
  for (const auto pass : {RestateProducts, FuseAttention}) {
    if (!options.only_cpus) break;
    TROUPE_ASSIGN_OR_RETURN(const bool changed, pass(graph));
    if (changed) drop_unused();
    restated |= changed;
  }
  TROUPE_RETURN_IF_ERROR(FuseGradients(graph));
  drop_unused();
  TROUPE_ASSIGN_OR_RETURN(const bool fused, FuseProducts(graph, options));
  if (fused || restated) {
    drop_unused();
    TROUPE_RETURN_IF_ERROR(Simplify(graph, kernels));
    drop_unused();
  }
  if (fused && options.only_cpus) {
    TROUPE_RETURN_IF_ERROR(FuseBlocks(graph));
    drop_unused();
  }
  return MarkStableValues(graph);
}

}  // namespace troupe
