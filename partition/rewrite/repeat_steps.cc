#include "partition/rewrite/repeat_steps.h"

#include <algorithm>
#include <map>
#include <utility>

#include "partition/rewrite/node_builder.h"
#include "runtime/graph/frames.h"

namespace troupe {
namespace {

constexpr char kFrame[] = "troupe_steps";

// The outputs of `_CountSteps`.
constexpr int kNextStep = 1;
constexpr int kGoesOn = 2;

bool IsFeed(const Node& node) {
  return node.role == NodeRole::kArg || node.role == NodeRole::kRecv;
}

bool IsFetch(const Node& node) {
  return node.role == NodeRole::kRetval || node.role == NodeRole::kSend;
}

class Repeater {
 public:
  Repeater(Graph& graph, const Node& counter)
      : graph_(graph), counter_(counter), build_(graph, kFrame) {}

  absl::Status Run() {
    for (int id = 0, size = graph_.size(); id < size; ++id) {
      Node& node = *graph_.node(id);
      if (!IsFeed(node) && &node != &counter_) MoveIn(node);
    }
    TROUPE_RETURN_IF_ERROR(build_.status());
    std::vector<bool> keep(graph_.size(), true);
    keep[counter_.id] = false;
    graph_.Retain(keep);
    return absl::OkStatus();
  }

 private:
  void MoveIn(Node& node) {
    Node* counter = CounterOn(node.device);
    const auto move_source = [&](Node*& source) {
      if (source == &counter_) source = counter;
      if (IsFeed(*source)) source = Enter({source, 0}, node.device, true).node;
    };
    for (Output& input : node.inputs) move_source(input.node);
    for (Node*& source : node.control_inputs) move_source(source);
    if (node.inputs.empty() && node.control_inputs.empty())
      node.attrs.Set(kFramePathAttr, AttrValue::Strings({kFrame}));
    if (!IsFetch(node)) return;
    const Output last = build_.Value(
        {.op = "Switch",
         .inputs = {node.inputs[0], {counter, kGoesOn}},
         .device = node.device,
         .control_inputs = std::exchange(node.control_inputs, {})});
    node.inputs[0] =
        build_.Value({.op = "Exit", .inputs = {last}, .device = node.device});
  }

  Output Enter(Output value, const std::string& device, bool is_constant) {
    Attributes attrs;
    attrs.Set("frame_name", AttrValue::String(kFrame));
    attrs.Set("is_constant", AttrValue::Bool(is_constant));
    return build_.Value(
        {.op = "Enter", .inputs = {value}, .attrs = attrs, .device = device});
  }

  Node* CounterOn(const std::string& device) {
    Node*& counter = counters_[device];
    if (counter != nullptr) return counter;
    const Output first = Enter(counter_.inputs[0], device, false);
    const Output step = build_.Value(
        {.op = "Merge", .inputs = {first, first}, .device = device});
    counter =
        build_.Add({.op = counter_.op,
                    .inputs = {step, Enter(counter_.inputs[1], device, true)},
                    .device = device});
    Node* branch =
        build_.Add({.op = "Switch",
                    .inputs = {{counter, kNextStep}, {counter, kGoesOn}},
                    .device = device});
    Attributes attrs;
    attrs.Set(kSelfPacedAttr, AttrValue::Bool(true));
    const Output next = build_.Value({.op = "NextIteration",
                                      .inputs = {{branch, 1}},
                                      .attrs = attrs,
                                      .device = device});
    if (build_.status().ok()) step.node->inputs[1] = next;
    return counter;
  }

  Graph& graph_;
  const Node& counter_;
  NodeBuilder build_;
  std::map<std::string, Node*> counters_;  // By device.
};

}  // namespace

absl::Status SupplyTensors(Graph& graph) {
  for (const auto& supply : graph.nodes()) {
    if (supply->traits().directs != Directive::kSupply) continue;
    const Output tensor = supply->inputs[0];
    const Output value = supply->inputs[1];
    for (const auto& node : graph.nodes()) {
      std::ranges::replace(node->inputs, tensor, value);
      if (tensor.node->inputs.empty())
        std::ranges::replace(node->control_inputs, tensor.node, value.node);
    }
    TROUPE_RETURN_IF_ERROR(graph.Replace(supply.get(), "NoOp", {}));
  }
  return absl::OkStatus();
}

absl::Status RepeatSteps(Graph& graph) {
  const Node* counter = nullptr;
  for (const auto& node : graph.nodes()) {
    if (node->traits().directs != Directive::kCountSteps) continue;
    if (counter != nullptr || !IsFeed(*node->inputs[0].node) ||
        !IsFeed(*node->inputs[1].node))
      return InvalidArgument(
          node->Describe(),
          " must be the only one of its op, and have fed inputs");
    counter = node.get();
  }
  return counter == nullptr ? absl::OkStatus()
                            : Repeater(graph, *counter).Run();
}

}  // namespace troupe
