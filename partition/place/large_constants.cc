#include "partition/place/large_constants.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "runtime/graph/shards.h"
#include "runtime/graph/state_kind.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

bool OnlyPassesOn(const Node& node) {
  return node.IsIdentity() && node.control_inputs.empty();
}

// The large constant that `tensor` is, if it is whole and waits for nothing; or
// null.
Node* ConstantBehind(Output tensor) {
  while (OnlyPassesOn(*tensor.node)) tensor = tensor.node->inputs[0];
  return tensor.node->traits().large_constant &&
                 tensor.node->control_inputs.empty() &&
                 !Shards::Of(tensor.node->attrs)
             ? tensor.node
             : nullptr;
}

}  // namespace

void PlaceLargeConstants(Graph& graph, int first_id) {
  std::map<Node*, std::set<std::string>> users;
  std::set<const Node*> spread;
  for (int id = first_id; id < graph.size(); ++id) {
    const Node& node = *graph.node(id);
    for (const Output& input : node.inputs) {
      Node* constant = ConstantBehind(input);
      if (constant == nullptr || constant->id < first_id) continue;
      if (!OnlyPassesOn(node)) users[constant].insert(node.device);
      if (node.device != constant->device) spread.insert(constant);
    }
  }
  for (const auto& [constant, devices] : users) {
    if (!spread.contains(constant)) continue;
    if (!devices.contains(constant->device))
      constant->device = *devices.begin();
    constant->attrs.Set(kConstantDevicesAttr,
                        AttrValue::Strings({devices.begin(), devices.end()}));
  }
}

std::vector<std::string> DevicesOfConstant(const Node& constant) {
  std::vector<std::string> devices = {constant.device};
  for (const std::string& device :
       constant.attrs.Strings(kConstantDevicesAttr)) {
    if (device != constant.device) devices.push_back(device);
  }
  return devices;
}

absl::Status UseLocalConstants(Graph& graph) {
  if (std::ranges::none_of(graph.nodes(), [](const auto& node) {
        return node->attrs.Find(kConstantDevicesAttr) != nullptr;
      }))
    return absl::OkStatus();
  const std::vector<std::vector<Consumer>> consumers = ConsumersOf(graph);
  std::map<std::pair<const Node*, std::string>, Node*> copies;
  std::vector<Node*> roots;
  for (int id = 0; id < std::ssize(consumers); ++id) {
    Node& node = *graph.node(id);
    if (consumers[id].empty() ||
        !(OnlyPassesOn(node) || node.traits().large_constant))
      roots.push_back(&node);
    if (OnlyPassesOn(node)) continue;
    for (Output& input : node.inputs) {
      Node* constant = ConstantBehind(input);
      if (constant == nullptr ||
          std::ranges::count(constant->attrs.Strings(kConstantDevicesAttr),
                             node.device) == 0)
        continue;
      Node*& copy = copies[{constant, node.device}];
      if (node.device == constant->device) {
        copy = constant;
      } else if (copy == nullptr) {
        TROUPE_ASSIGN_OR_RETURN(
            copy, graph.AddNode({graph.UniqueName(constant->name + "/copy"),
                                 constant->op,
                                 {},
                                 constant->attrs,
                                 node.device}));
      }
      input = {copy, 0};
    }
  }
  graph.Retain(ReachableFrom(graph, roots));
  return absl::OkStatus();
}

}  // namespace troupe
