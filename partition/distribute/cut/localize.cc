#include "partition/distribute/cut/localize.h"

#include <map>
#include <utility>

#include "partition/place/place.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

bool BelongsWithConsumers(const Node& node) {
  if (node.role == NodeRole::kRecv) return true;
  if (node.role == NodeRole::kConst) return node.control_inputs.empty();
  if (node.role != NodeRole::kEnter && node.role != NodeRole::kNextIteration)
    return false;
  return !CarriesHandle(node.output_types[0]);
}

}  // namespace

absl::Status Localize(Graph& graph) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                          TopologicalOrder(graph));
  std::vector<std::vector<Consumer>> consumers = ConsumersOf(graph);
  // Consumers first, since a copy of an Enter may want its own copy of a feed.
  for (auto next = order.rbegin(); next != order.rend(); ++next) {
    Node* node = *next;
    if (!BelongsWithConsumers(*node)) continue;
    std::map<std::string, Node*> copies;
    for (const Consumer& consumer : consumers[node->id]) {
      const std::string& device = consumer.node->device;
      if (copies.empty()) copies[node->device = device] = node;
      Node*& copy = copies[device];
      if (copy == nullptr) {
        TROUPE_ASSIGN_OR_RETURN(
            copy, graph.AddNode({graph.UniqueName(node->name + "/copy"),
                                 node->op, node->inputs, node->attrs, device,
                                 node->control_inputs}));
        for (const Output& input : copy->inputs)
          consumers[input.node->id].push_back({copy, 0});
        for (const Node* source : copy->control_inputs)
          consumers[source->id].push_back({copy, Consumer::kControl});
      }
      if (consumer.input == Consumer::kControl) {
        std::replace(consumer.node->control_inputs.begin(),
                     consumer.node->control_inputs.end(), node, copy);
      } else {
        consumer.node->inputs[consumer.input].node = copy;
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace troupe
