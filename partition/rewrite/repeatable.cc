#include "partition/rewrite/repeatable.h"

#include <algorithm>

namespace troupe {
namespace {

bool LeavesNoTrace(const Node& node) {
  const OpTraits& traits = node.traits();
  if (node.role != NodeRole::kOrdinary || traits.transient ||
      traits.calls != Calls::kNothing || traits.holds != Holds::kNothing ||
      traits.reads != Reads::kNothing || traits.forwards)
    return true;
  // The ops that change a reference variable are not declared stateful.
  return node.schema != nullptr && !node.schema->is_stateful &&
         std::ranges::none_of(node.input_types, &PortType::is_ref);
}

bool LeavesNoTrace(const Graph& graph) {
  return std::ranges::all_of(
      graph.nodes(), [](const auto& node) { return LeavesNoTrace(*node); });
}

}  // namespace

bool IsRepeatable(const Graph& graph, const NestedFunctions& functions) {
  return LeavesNoTrace(graph) &&
         std::ranges::all_of(functions.bodies(), [](const auto& function) {
           return LeavesNoTrace(function.second.graph);
         });
}

}  // namespace troupe
