#include "partition/distribute/replicate/copy_nodes.h"

#include <utility>

#include "runtime/graph/state_kind.h"
#include "runtime/graph/traversal.h"

namespace troupe {

absl::StatusOr<std::vector<Node*>> CopyNodes(
    Graph& graph, const std::vector<bool>& is_copied, const std::string& prefix,
    absl::FunctionRef<absl::StatusOr<std::string>(const Node&)>
        device_of_copy) {
  const int size = static_cast<int>(is_copied.size());
  std::vector<Node*> copies;
  for (int id = 0; id < size; ++id) {
    Node* node = graph.node(id);
    Node*& copy = copies.emplace_back(node);
    if (!is_copied[id]) continue;
    NodeSpec spec = {.name = graph.UniqueName(prefix + node->name),
                     .op = node->op,
                     .attrs = node->attrs};
    PinResourceName(spec.op, node->name, spec.attrs);
    TROUPE_ASSIGN_OR_RETURN(spec.device, device_of_copy(*node));
    TROUPE_ASSIGN_OR_RETURN(copy, graph.AddUnconnectedNode(std::move(spec)));
    copy->output_types = node->output_types;
  }
  for (int id = 0; id < size; ++id) {
    if (!is_copied[id]) continue;
    const Node& node = *graph.node(id);
    for (const Output& input : node.inputs)
      copies[id]->inputs.push_back({copies[input.node->id], input.index});
    for (const Node* source : node.control_inputs)
      copies[id]->control_inputs.push_back(copies[source->id]);
  }
  return copies;
}

void ReplaceByCopies(Graph& graph, const std::vector<bool>& is_copied,
                     const std::vector<std::vector<Node*>>& copies,
                     const std::vector<Node*>& roots) {
  const auto all_copies = [&](const std::vector<Node*>& nodes) {
    std::vector<Node*> all;
    for (const Node* node : nodes) {
      for (size_t index = 0; index < (is_copied[node->id] ? copies.size() : 1);
           ++index)
        all.push_back(copies[index][node->id]);
    }
    return all;
  };
  for (int id = 0; id < std::ssize(is_copied); ++id) {
    if (is_copied[id]) continue;
    Node& node = *graph.node(id);
    for (Output& input : node.inputs) {
      if (input.node->id < std::ssize(is_copied))
        input.node = copies[0][input.node->id];
    }
    node.control_inputs = all_copies(node.control_inputs);
  }
  graph.Retain(ReachableFrom(graph, all_copies(roots)));
}

std::vector<Node*> FinalNodes(const Graph& graph) {
  const std::vector<std::vector<Consumer>> consumers = ConsumersOf(graph);
  std::vector<Node*> nodes;
  for (const auto& node : graph.nodes()) {
    if (consumers[node->id].empty() || node->traits().loop_condition)
      nodes.push_back(node.get());
  }
  return nodes;
}

FunctionBody CloneBody(const FunctionBody& body) {
  FunctionBody copy = {body.graph.Clone()};
  for (const Node* arg : body.args)
    copy.args.push_back(copy.graph.node(arg->id));
  for (const Node* result : body.results)
    copy.results.push_back(copy.graph.node(result->id));
  return copy;
}

}  // namespace troupe
