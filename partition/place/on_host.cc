#include "partition/place/on_host.h"

#include "partition/place/place.h"
#include "runtime/graph/plan_attrs.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

bool HasHostMark(const Node& node) {
  return node.attrs.Find(kOnHostAttr) != nullptr;
}

void SetHostMark(Node& node) {
  node.attrs.Set(kOnHostAttr, AttrValue::String("the graph asks for the CPU"));
}

bool AsksForCpu(const Node& node) {
  return !node.device.empty() &&
         DeviceName::Parse(node.device).value_or(DeviceName()).type == "CPU";
}

bool IsHandleOnHost(const Node& node, size_t input) {
  return input < node.input_types.size() &&
         CarriesHandle(node.input_types[input]) &&
         HasHostMark(*node.inputs[input].node);
}

}  // namespace

void MarkIfOnHost(Node& node) {
  bool is_on_host = AsksForCpu(node) &&
                    (node.traits().calls != Calls::kNothing ||
                     std::ranges::none_of(node.input_types, CarriesHandle));
  for (size_t i = 0; i < node.inputs.size(); ++i)
    is_on_host |= IsHandleOnHost(node, i);
  if (is_on_host) SetHostMark(node);
}

absl::Status MarkBodyOnHost(FunctionBody& body) {
  if (std::ranges::none_of(body.graph.nodes(), [](const auto& node) {
        return AsksForCpu(*node) || HasHostMark(*node);
      }))
    return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                          TopologicalOrder(body.graph));
  for (Node* node : order) MarkIfOnHost(*node);
  return absl::OkStatus();
}

absl::Status PassHostMarkOn(const Node& caller, FunctionBody& body) {
  if (!HasHostMark(caller)) return absl::OkStatus();
  const size_t first = caller.inputs.size() - body.args.size();
  bool is_for_variables = false;
  for (size_t i = 0; i < body.args.size(); ++i) {
    if (!IsHandleOnHost(caller, first + i)) continue;
    SetHostMark(*body.args[i]);
    is_for_variables = true;
  }
  if (is_for_variables) return MarkBodyOnHost(body);
  for (const auto& node : body.graph.nodes()) SetHostMark(*node);
  return absl::OkStatus();
}

}  // namespace troupe
