#include "partition/rewrite/joins.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "partition/rewrite/node_builder.h"
#include "runtime/graph/codec/custom_gradient.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

// On the node that waits for all of a join's inputs.
constexpr char kJoinAttr[] = "_join";

bool OnlyComputes(const Node& node) {
  return node.role <= NodeRole::kConst && node.schema != nullptr &&
         !node.schema->is_stateful && !IsFunctionalControlFlow(node) &&
         std::ranges::none_of(node.inputs,
                              [](Output input) { return input.type().is_ref; });
}

void Defer(Node& joined, const std::vector<std::vector<Consumer>>& consumers) {
  absl::flat_hash_set<Node*> seen;
  std::vector<Node*> open;
  for (const Consumer& use : consumers[joined.id]) {
    std::erase(use.node->control_inputs, &joined);
    if (seen.insert(use.node).second) open.push_back(use.node);
  }
  while (!open.empty()) {
    Node* node = open.back();
    open.pop_back();
    if (!OnlyComputes(*node) || consumers[node->id].empty()) {
      node->AddControlInput(&joined);
      continue;
    }
    for (const Consumer& use : consumers[node->id]) {
      if (seen.insert(use.node).second) open.push_back(use.node);
    }
  }
}

}  // namespace

absl::StatusOr<Expansion> OpenJoin(Graph& graph, const Node& join) {
  NodeBuilder build(graph, join.name);
  NodeSpec all = {.name = "joined", .op = "NoOp", .device = join.device};
  all.attrs.Set(kJoinAttr, AttrValue::Bool(true));
  Attributes attrs;
  if (const AttrValue* gradient = join.attrs.Find(kCustomGradientAttr))
    attrs.Set(kCustomGradientAttr, *gradient);
  for (const Output& input : join.inputs)
    all.control_inputs.push_back(
        build.Add({.op = "Identity",
                   .inputs = {input},
                   .attrs = attrs,
                   .device = join.device,
                   .control_inputs = join.control_inputs}));
  const std::vector<Node*> arrivals = all.control_inputs;
  Expansion expansion = {.effects = {build.Add(std::move(all))}};
  for (Node* arrival : arrivals)
    expansion.results.push_back(
        build.Value({.op = "Identity",
                     .inputs = {{arrival, 0}},
                     .device = join.device,
                     .control_inputs = expansion.effects}));
  TROUPE_RETURN_IF_ERROR(build.status());
  return expansion;
}

absl::Status DeferJoins(Graph& graph) {
  const auto is_join = [](const auto& node) {
    return node->attrs.Bool(kJoinAttr);
  };
  if (std::ranges::none_of(graph.nodes(), is_join)) return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                          TopologicalOrder(graph));
  TROUPE_ASSIGN_OR_RETURN(const std::vector<bool> is_conditional,
                          UnderControlFlow(graph));
  const std::vector<std::vector<Consumer>> consumers = ConsumersOf(graph);
  for (Node* node : order) {
    if (is_join(node) && !is_conditional[node->id]) Defer(*node, consumers);
  }
  return absl::OkStatus();
}

}  // namespace troupe
