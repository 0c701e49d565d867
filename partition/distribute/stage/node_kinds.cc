#include "partition/distribute/stage/node_kinds.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "partition/distribute/shard/effects.h"
#include "partition/place/place.h"

namespace troupe {
namespace {

bool IsGradient(const Node& node) {
  return IsInScope(node, "gradient_tape") || IsInScope(node, "gradients") ||
         IsGradientMark(node) || AppliesGradient(node);
}

bool HoldsState(Node& node, const Estimate& estimate) {
  return node.traits().holds != Holds::kNothing ||
         node.traits().large_constant ||
         (node.role == NodeRole::kConst &&
          estimate.bytes({&node, 0}) >= kSmallTensorBytes);
}

bool CanBeFixed(const Node& node) {
  const OpTraits& traits = node.traits();
  if (node.inputs.empty())
    return node.role == NodeRole::kConst || traits.holds != Holds::kNothing ||
           traits.large_constant;
  return traits.cost != OpCost::kProduct && !traits.random &&
         traits.calls == Calls::kNothing && traits.files == Files::kNone;
}

// A branch's predicate does not make what it passes on change.
absl::Span<const Output> ValuesOf(const Node& node) {
  return absl::MakeSpan(node.inputs)
      .first(node.role == NodeRole::kSwitch ? 1 : node.inputs.size());
}

}  // namespace

absl::StatusOr<NodeKinds> NodeKinds::Of(const Graph& graph,
                                        const Estimate& estimate) {
  NodeKinds result = {.estimate = &estimate,
                      .consumers = ConsumersOf(graph),
                      .kinds = std::vector<Kind>(graph.size())};
  TROUPE_ASSIGN_OR_RETURN(result.order, TopologicalOrder(graph));
  for (Node* node : result.order) {
    Kind kind = {CanBeFixed(*node), HoldsState(*node, estimate),
                 IsGradient(*node)};
    for (const Output& input : ValuesOf(*node)) {
      kind.is_fixed &= result[input.node].is_fixed;
      kind.is_of_state |= result[input.node].is_of_state;
      kind.is_backward |= result[input.node].is_backward;
    }
    kind.is_of_state &= kind.is_fixed;
    result.kinds[node->id] = kind;
  }
  for (auto next = result.order.rbegin(); next != result.order.rend(); ++next) {
    const Node& node = **next;
    result.kinds[node.id].is_dead_end =
        node.traits().forwards &&
        std::ranges::all_of(result.consumers[node.id],
                            [&](const Consumer& use) {
                              return use.input == Consumer::kControl ||
                                     result[use.node].is_dead_end;
                            });
    if (WritesVariable(node) ||
        !(result[&node].leads_to_gradient || IsGradient(node)))
      continue;
    for (const Output& input : node.inputs)
      result.kinds[input.node->id].leads_to_gradient = true;
  }
  return result;
}

bool NodeKinds::IsWeight(Output tensor) const {
  if (!kinds[tensor.node->id].is_of_state) return false;
  return CarriesHandle(tensor.type()) ||
         estimate->bytes(tensor) >= kSmallTensorBytes ||
         (IsFloating(tensor.type().dtype) && !estimate->is_scalar(tensor));
}

bool NodeKinds::IsOptimizerSlot(const Node& holder) const {
  if (holder.traits().holds != Holds::kVariable ||
      kinds[holder.id].leads_to_gradient)
    return false;
  return std::ranges::any_of(UsesOf(holder), [&](const Consumer& use) {
    return WritesVariable(*use.node) && kinds[use.node->id].is_backward &&
           (use.input > 0 || !AppliesGradient(*use.node));
  });
}

std::vector<Consumer> NodeKinds::UsesOf(const Node& holder) const {
  std::vector<Consumer> uses;
  for (std::vector<const Node*> open = {&holder}; !open.empty();) {
    const Node* node = open.back();
    open.pop_back();
    for (const Consumer& use : consumers[node->id]) {
      if (use.input == Consumer::kControl) continue;
      if (use.input == 0 && PassesOnUnchanged(*use.node) &&
          CarriesHandle(use.node->output_types[0]) ==
              CarriesHandle(holder.output_types[0])) {
        open.push_back(use.node);
      } else {
        uses.push_back(use);
      }
    }
  }
  return uses;
}

}  // namespace troupe
