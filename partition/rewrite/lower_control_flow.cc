#include "partition/rewrite/lower_control_flow.h"

#include <map>
#include <set>
#include <utility>

#include "partition/rewrite/node_builder.h"
#include "proto/graph.pb.h"

namespace troupe {
namespace {

// Gathers the devices that a node's functions and variables ask for.
class DeviceCensus {
 public:
  DeviceCensus(const Graph& graph, const DeviceSet& devices)
      : graph_(graph), devices_(devices) {}

  bool spans() const { return found_.size() > 1; }
  bool is_unbounded() const { return unbounded_; }

  void AddRequest(const std::string& request) {
    const absl::StatusOr<DeviceName> name = devices_.ParseRequest(request);
    found_.insert(name.ok() ? devices_.FirstMatch(*name).value_or(0) : 0);
  }

  void AddVariable(const Node* handle) {
    // Back through Identity, Switch and Enter, to what made the handle.
    for (int hops = 0; hops < graph_.size() && !handle->inputs.empty() &&
                       handle->inputs[0].type().dtype == DType::kResource;
         ++hops) {
      handle = handle->inputs[0].node;
    }
    AddRequest(handle->device);
  }

  void AddFunction(const std::string& name, int depth) {
    const Function* function = graph_.functions().Find(name);
    if (function == nullptr) return;
    const auto [entry, is_new] = finished_.try_emplace(name, false);
    unbounded_ |= (!is_new && !entry->second) || depth > kMaxDepth;
    if (!is_new || unbounded_) return;
    for (const pb::NodeDef& node : function->definition->node_def()) {
      if (!node.device().empty()) AddRequest(node.device());
      AddFunction(node.op(), depth + 1);
      for (const auto& [key, value] : node.attr()) {
        if (value.has_func()) AddFunction(value.func().name(), depth + 1);
        for (const pb::NameAttrList& listed : value.list().func())
          AddFunction(listed.name(), depth + 1);
      }
    }
    entry->second = true;
  }

 private:
  static constexpr int kMaxDepth = 500;

  const Graph& graph_;
  const DeviceSet& devices_;
  std::set<int> found_;
  std::map<std::string, bool> finished_;
  bool unbounded_ = false;
};

class Lowering {
 public:
  Lowering(Graph& graph, const Node& node)
      : graph_(graph),
        node_(node),
        functions_(BranchesOf(node)),
        build_(graph, node.name) {}

  absl::StatusOr<Expansion> Branches() {
    const bool is_if = IsIf(node_);
    const Output selector =
        build_.Value({.op = is_if ? "ToBool" : "Identity",
                      .inputs = {node_.inputs[0]},
                      .device = node_.device,
                      .control_inputs = node_.control_inputs});
    Attributes switch_attrs;
    if (!is_if)
      switch_attrs.Set("num_outs", AttrValue::Int(std::ssize(functions_)));
    std::vector<Node*> switches;
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      switches.push_back(
          build_.Add({.op = is_if ? "Switch" : "_SwitchN",
                      .inputs = {i == 0 ? selector : node_.inputs[i], selector},
                      .attrs = switch_attrs}));
    }
    std::vector<Node*> calls;
    std::vector<Output> finished;
    for (int branch = 0; branch < std::ssize(functions_); ++branch) {
      const Output taken = build_.Identity({switches[0], branch});
      std::vector<Output> args;
      for (size_t i = 1; i < switches.size(); ++i)
        args.push_back({switches[i], branch});
      calls.push_back(Call(absl::StrCat("branch_", branch), functions_[branch],
                           args, node_.output_types, taken.node));
      finished.push_back(build_.Identity(taken, {calls.back()}));
    }
    Expansion expansion = {
        .effects = {build_.Add(
            {.op = "Merge", .inputs = finished, .device = node_.device})}};
    for (int i = 0; i < std::ssize(node_.output_types); ++i) {
      std::vector<Output> values;
      values.reserve(calls.size());
      for (Node* call : calls) values.push_back({call, i});
      expansion.results.push_back(build_.Identity(
          build_.Value({.op = "Merge", .inputs = values}), expansion.effects));
    }
    TROUPE_RETURN_IF_ERROR(build_.status());
    return expansion;
  }

  absl::StatusOr<Expansion> Loop() {
    // One more variable, of the loop's own, carries its control edges. The
    // others enter after it, and it enters only where they are live.
    std::vector<Node*> before = node_.control_inputs;
    if (!node_.inputs.empty())
      before.push_back(build_.Identity(node_.inputs[0]).node);
    const Output start =
        build_.Constant(Tensor::Scalar(true), before, node_.device);
    const Output pulse = Enter(start, {});
    std::vector<Output> current;
    current.reserve(node_.inputs.size());
    for (const Output& input : node_.inputs)
      current.push_back(Enter(input, {start.node}));

    TROUPE_ASSIGN_OR_RETURN(const FunctionBody cond_body,
                            InstantiateFunction(graph_, functions_[0]));
    if (cond_body.results.size() != 1)
      return InvalidArgument("a loop's condition must have one result");
    Node* cond = Call("cond", functions_[0], current,
                      cond_body.results[0]->input_types, pulse.node);
    const Output truth = build_.Value(
        {.op = "ToBool", .inputs = {{cond, 0}}, .control_inputs = {cond}});
    const Output again = build_.Value({.op = "LoopCond", .inputs = {truth}});

    Node* pulse_switch = build_.Add({.op = "Switch", .inputs = {pulse, again}});
    const Output running = build_.Identity({pulse_switch, 1});
    Expansion expansion = {
        .effects = {build_.Add({.op = "Exit", .inputs = {{pulse_switch, 0}}})}};
    std::vector<Output> args = current;
    for (size_t i = 0; i < args.size(); ++i) {
      Output result = node_.inputs[i];
      if (!IsResource(result)) {
        args[i] = {build_.Add({.op = "Switch", .inputs = {current[i], again}}),
                   1};
        result = build_.Value({.op = "Exit", .inputs = {{args[i].node, 0}}});
      }
      expansion.results.push_back(build_.Identity(result, expansion.effects));
    }
    Node* body =
        Call("body", functions_[1], args, node_.output_types, running.node);
    CloseLoop(pulse, running, {body});
    for (int i = 0; i < std::ssize(current); ++i) {
      if (!IsResource(node_.inputs[i]))
        CloseLoop(current[i], {body, i}, {running.node});
    }
    TROUPE_RETURN_IF_ERROR(build_.status());
    return expansion;
  }

 private:
  static bool IsResource(const Output& tensor) {
    return tensor.type().dtype == DType::kResource;
  }

  Node* Call(std::string name, const FunctionRef& function,
             std::vector<Output> args, const std::vector<PortType>& results,
             Node* after) {
    std::vector<DType> types;
    types.reserve(results.size());
    for (const PortType& result : results) types.push_back(result.dtype);
    Attributes attrs;
    attrs.Set("Tout", AttrValue::Types(types));
    attrs.Set("f", AttrValue::Function(function));
    return build_.Add({std::move(name),
                       "StatefulPartitionedCall",
                       std::move(args),
                       std::move(attrs),
                       node_.device,
                       {after}});
  }

  // The value in each iteration. A variable's handle is the same in all; any
  // other value comes through a Merge, whose second input CloseLoop sets.
  Output Enter(Output initial, std::vector<Node*> after) {
    if (!build_.status().ok()) return initial;
    Attributes attrs;
    attrs.Set("frame_name", AttrValue::String(node_.name));
    attrs.Set("is_constant", AttrValue::Bool(IsResource(initial)));
    const Output entered = build_.Value({.op = "Enter",
                                         .inputs = {initial},
                                         .attrs = attrs,
                                         .control_inputs = std::move(after)});
    return IsResource(initial)
               ? entered
               : build_.Value({.op = "Merge", .inputs = {entered, entered}});
  }

  void CloseLoop(Output merge, Output next, std::vector<Node*> after) {
    const Output carried = build_.Value({.op = "NextIteration",
                                         .inputs = {next},
                                         .control_inputs = std::move(after)});
    if (build_.status().ok()) merge.node->inputs[1] = carried;
  }

  Graph& graph_;
  const Node& node_;
  const std::vector<FunctionRef> functions_;
  NodeBuilder build_;
};

}  // namespace

bool SpansDevices(const Graph& graph, const Node& node,
                  const DeviceSet& devices, bool is_too_large) {
  const std::vector<FunctionRef> functions = BranchesOf(node);
  if ((devices.size() < 2 && !is_too_large) ||
      (!IsCase(node) && functions.size() != 2))
    return false;
  DeviceCensus census(graph, devices);
  census.AddRequest(node.device);
  for (const FunctionRef& function : functions)
    census.AddFunction(function.name, 0);
  for (const Output& input : node.inputs) {
    if (input.type().dtype == DType::kResource) census.AddVariable(input.node);
  }
  return (is_too_large || census.spans()) && !census.is_unbounded();
}

absl::StatusOr<Expansion> LowerControlFlow(Graph& graph, const Node& node) {
  Lowering lowering(graph, node);
  absl::StatusOr<Expansion> expansion =
      IsWhile(node) ? lowering.Loop() : lowering.Branches();
  if (!expansion.ok()) return Annotate(expansion.status(), node.Describe());
  return expansion;
}

}  // namespace troupe
