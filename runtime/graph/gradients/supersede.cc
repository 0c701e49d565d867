#include "runtime/graph/gradients/supersede.h"

#include <algorithm>

namespace troupe {

absl::StatusOr<Supersessions> Supersessions::Of(const Graph& graph) {
  Supersessions found;
  for (const auto& node : graph.nodes()) {
    if (node->op == kSupersedeOp) TROUPE_RETURN_IF_ERROR(found.Add(*node));
  }
  return found;
}

absl::Status Supersessions::Add(Node& link) {
  links_.push_back(&link);
  const auto add_nodes = [&](Node* original, Node* copy) {
    if (Latest(copy) != original)
      copies_.try_emplace({original, kWholeNode}, Copy{{copy, kWholeNode}});
  };
  if (link.attrs.Bool("whole_nodes") && link.control_inputs.size() >= 2)
    add_nodes(link.control_inputs[0], link.control_inputs[1]);
  const size_t count = link.inputs.size() / 2;
  for (size_t i = 0; i < count; ++i) {
    const Output original = link.inputs[i];
    const Output copy = link.inputs[count + i];
    if (original.type() != copy.type() || Latest(copy) == original ||
        !copies_.try_emplace(original, Copy{copy, &link}).second) {
      return InvalidArgument(
          link.Describe(), " cannot replace '", original.name(),
          "'; add all of a graph's gradients to one copy of that graph");
    }
    add_nodes(original.node, copy.node);
  }
  return absl::OkStatus();
}

Output Supersessions::Latest(Output tensor, std::vector<Node*>* used) const {
  for (auto found = copies_.find(tensor); found != copies_.end();
       found = copies_.find(tensor)) {
    tensor = found->second.tensor;
    if (used != nullptr) used->push_back(found->second.link);
  }
  return tensor;
}

Node* Supersessions::Latest(Node* node) const {
  return Latest(Output{node, kWholeNode}).node;
}

void Supersessions::Apply(Graph& graph, absl::Span<const Output> fed) const {
  if (empty()) return;
  for (const auto& node : graph.nodes()) {
    if (node->op == kSupersedeOp) continue;
    for (Output& input : node->inputs) {
      if (copies_.contains(input) && std::ranges::find(fed, input) == fed.end())
        input = Latest(input);
    }
    std::erase_if(node->control_inputs, [](const Node* source) {
      return source->op == kSupersedeOp;
    });
    for (Node*& source : node->control_inputs) source = Latest(source);
  }
}

}  // namespace troupe
