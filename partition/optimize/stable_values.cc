#include "partition/optimize/stable_values.h"

#include <algorithm>

#include "partition/rewrite/calls.h"
#include "runtime/graph/plan_attrs.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

// The kernels that rearrange their second input if they know that it stays.
bool PacksWeights(const Node& node) {
  return node.traits().cost == OpCost::kProduct && !node.schema->is_stateful;
}

}  // namespace

const Node* VariableReadBy(const Node& node) {
  if (node.traits().reads != Reads::kValue || node.input_types[0].is_ref)
    return nullptr;
  const Node* source = node.inputs[0].node;
  return source->traits().holds == Holds::kVariable ? source : nullptr;
}

absl::StatusOr<std::vector<Stability>> StabilityOf(const Graph& graph) {
  std::vector<bool> may_be_written(graph.size());
  for (const auto& node : graph.nodes()) {
    for (const Output& input : node->inputs) {
      if (node->traits().reads == Reads::kNothing)
        may_be_written[input.node->id] = true;
    }
  }
  std::vector<Stability> stability(graph.size(), Stability::kChanging);
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                          TopologicalOrder(graph));
  for (const Node* node : order) {
    Stability& own = stability[node->id];
    if (node->role == NodeRole::kConst) {
      own = Stability::kConstant;
    } else if (node->traits().large_constant) {
      own = Stability::kStable;
    } else if (const Node* variable = VariableReadBy(*node)) {
      if (!may_be_written[variable->id]) own = Stability::kStable;
    } else if (node->role == NodeRole::kOrdinary &&
               !node->schema->is_stateful && !IsFunctionalControlFlow(*node)) {
      Stability least = Stability::kConstant;
      // A tensor from another device is a new one on every step.
      for (const Output& input : node->inputs) {
        const Stability given = stability[input.node->id];
        least = std::min(least, given == Stability::kStable &&
                                        input.node->device != node->device
                                    ? Stability::kChanging
                                    : given);
      }
      // What comes of constants alone and was not folded is too large to keep.
      if (least == Stability::kStable) own = least;
    }
  }
  return stability;
}

absl::Status MarkStableValues(Graph& graph) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Stability> stability,
                          StabilityOf(graph));
  for (const auto& node : graph.nodes()) {
    if (stability[node->id] == Stability::kStable) {
      if (VariableReadBy(*node) == nullptr && !node->traits().large_constant)
        node->attrs.Set(kMemoizeAttr, AttrValue::Bool(true));
    } else if (node->inputs.size() > 1 && PacksWeights(*node)) {
      const Node& weights = *node->inputs[1].node;
      if (stability[weights.id] == Stability::kStable &&
          weights.device == node->device)
        node->attrs.Set(kStableInputAttr, AttrValue::Int(1));
    }
  }
  return absl::OkStatus();
}

}  // namespace troupe
