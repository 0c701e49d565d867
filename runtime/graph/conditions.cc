#include "runtime/graph/conditions.h"

#include <algorithm>
#include <utility>

#include "runtime/graph/plan_attrs.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

// Its loop ends before an iteration in which it would be dead.
bool CountsSteps(const Node& merge) {
  return std::ranges::any_of(merge.inputs, [](const Output& input) {
    return input.node->attrs.Bool(kSelfPacedAttr);
  });
}

// Whether the node may be dead for a reason that its inputs do not show.
bool HasOwnCondition(const Node& node) {
  switch (node.role) {
    case NodeRole::kMerge:
      return !CountsSteps(node);
    case NodeRole::kEnter:
      return !node.attrs.Bool("is_constant");
    case NodeRole::kRecv:
      return !node.attrs.Bool("client_terminated") &&
             !node.attrs.Bool(kAlwaysLiveAttr);
    default:
      return node.role == NodeRole::kExit ||
             node.role == NodeRole::kNextIteration;
  }
}

}  // namespace

absl::StatusOr<std::vector<int>> ConditionsOf(const Graph& graph,
                                              SetPool& pool) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                          TopologicalOrder(graph));
  std::vector<int> conditions(graph.size(), SetPool::kEmpty);
  // A node's own condition is its id. These come after all ids.
  absl::flat_hash_map<std::pair<Output, int>, int> sides;
  const auto side_of = [&](const Output& output) {
    Output predicate = output.node->inputs[1];
    while (predicate.node->IsIdentity()) predicate = predicate.node->inputs[0];
    return sides
        .try_emplace({predicate, output.index}, graph.size() + sides.size())
        .first->second;
  };
  for (const Node* node : order) {
    int& own = conditions[node->id];
    if (HasOwnCondition(*node)) {
      own = pool.Of(node->id);
    } else if (node->role != NodeRole::kMerge &&
               node->role != NodeRole::kControlTrigger) {
      ForEachSource(*node, [&](const Node* source) {
        own = pool.Union(own, conditions[source->id]);
      });
      for (const Output& input : node->inputs) {
        if (input.node->role == NodeRole::kSwitch)
          own = pool.Union(own, pool.Of(side_of(input)));
      }
    }
  }
  return conditions;
}

}  // namespace troupe
