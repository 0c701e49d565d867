#include "partition/rewrite/inline_calls.h"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "absl/strings/strip.h"
#include "partition/rewrite/calls.h"
#include "partition/rewrite/joins.h"
#include "partition/rewrite/lower_control_flow.h"
#include "partition/rewrite/node_builder.h"
#include "partition/rewrite/row_ops.h"
#include "proto/graph.pb.h"
#include "runtime/graph/codec/carried_function.h"
#include "runtime/graph/codec/custom_gradient.h"
#include "runtime/graph/codec/node_bytes.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

constexpr int kMaxCallDepth = 500;
constexpr int kMaxInlinedNodes = 2'000'000;

// The calls that led to a node.
struct CallStack {
  std::string function;
  std::shared_ptr<const CallStack> caller;
};

absl::Status CheckNotRecursive(const std::string& function,
                               const CallStack* stack) {
  for (int depth = 0; stack != nullptr; stack = stack->caller.get()) {
    if (stack->function == function)
      return InvalidArgument("function '", function,
                             "' calls itself without end");
    if (++depth > kMaxCallDepth)
      return InvalidArgument("calls are nested more than ", kMaxCallDepth,
                             " deep");
  }
  return absl::OkStatus();
}

// Counts the nodes that calls expand to without making them, since a few
// functions that each call the next twice expand past any memory.
class ExpansionCounter {
 public:
  explicit ExpansionCounter(const FunctionLibrary& functions)
      : functions_(functions) {}

  // At most kMaxInlinedNodes + 1. Calls that recurse or lie too deep are never
  // opened up, and count as nothing.
  int64_t NodesOf(const std::string& name, int depth = 0) {
    const Function* function = functions_.Find(name);
    if (function == nullptr || depth > kMaxCallDepth) return 0;
    const auto [known, is_new] = counts_.try_emplace(name, 0);
    if (!is_new) return known->second;
    int64_t count = std::ssize(function->signature.inputs) +
                    std::ssize(function->signature.outputs);
    for (const pb::NodeDef& node : function->definition->node_def()) {
      const bool names_callee =
          node.attr().contains("f") &&
          BuiltinTraits(node.op()).calls == Calls::kFunction;
      count += 1 + NodesOf(names_callee ? node.attr().at("f").func().name()
                                        : node.op(),
                           depth + 1);
    }
    return known->second = std::min<int64_t>(count, kMaxInlinedNodes + 1);
  }

 private:
  const FunctionLibrary& functions_;
  std::map<std::string, int64_t> counts_;
};

absl::Status CheckExpansion(int64_t nodes) {
  if (nodes <= kMaxInlinedNodes) return absl::OkStatus();
  return ResourceExhausted("the graph's calls expand to more than ",
                           kMaxInlinedNodes, " nodes");
}

// The body's own request, completed by the caller's.
std::string MergeDevices(const std::string& body, const std::string& caller) {
  if (body.empty() || caller.empty()) return body + caller;
  absl::StatusOr<DeviceName> merged = DeviceName::Parse(body);
  if (!merged.ok()) return body;  // Placement reports it.
  merged->FillFrom(DeviceName::Parse(caller).value_or(DeviceName()));
  return merged->ToString();
}

// Names inside attributes must stay apart from those of other calls.
Attributes ScopedAttributes(const Node& node, const std::string& prefix) {
  Attributes attrs = node.attrs;
  if (node.role == NodeRole::kEnter)
    attrs.Set("frame_name",
              AttrValue::String(prefix + attrs.String("frame_name")));
  if (std::vector<std::string> groups = attrs.Strings("_class");
      !groups.empty()) {
    for (std::string& group : groups)
      group = absl::StrCat("loc:@", prefix, absl::StripPrefix(group, "loc:@"));
    attrs.Set("_class", AttrValue::Strings(std::move(groups)));
  }
  if (attrs.Bool("use_node_name_sharing") &&
      attrs.String("shared_name").empty()) {
    attrs.Set("shared_name", AttrValue::String(node.name));
  }
  return attrs;
}

class Inliner {
 public:
  Inliner(Graph& graph, const DeviceSet* devices, const ShouldOpen& should_open)
      : graph_(graph),
        devices_(devices),
        should_open_(should_open),
        counter_(graph.functions()) {}

  absl::StatusOr<CallResults> Run(int first_id) {
    const int old_size = graph_.size();
    TROUPE_ASSIGN_OR_RETURN(conditional_, UnderControlFlow(graph_));
    stacks_.resize(graph_.size());
    // The graph grows meanwhile, so nested calls get their turn.
    for (int id = first_id; id < graph_.size(); ++id) {
      TROUPE_RETURN_IF_ERROR(Visit(*graph_.node(id)));
      TROUPE_RETURN_IF_ERROR(CheckExpansion(graph_.size() - old_size));
    }
    for (int id = first_id; id < graph_.size(); ++id) {
      for (Output& input : graph_.node(id)->inputs) input = Resolve(input);
    }
    CallResults results;
    for (auto& [node, expansion] : expansions_) {
      for (const Output& result : expansion.results)
        results[node->name].push_back(Resolve(result));
      for (Node* effect : expansion.effects)
        node->control_inputs.push_back(effect);
      TROUPE_RETURN_IF_ERROR(graph_.Replace(node, "NoOp", {}));
    }
    return results;
  }

 private:
  Output Resolve(Output tensor) const {
    for (auto found = expansions_.find(tensor.node); found != expansions_.end();
         found = expansions_.find(tensor.node)) {
      tensor = found->second.results[tensor.index];
    }
    return tensor;
  }

  absl::Status Visit(Node& node) {
    if (const std::optional<FunctionRef> function =
            CalledFunction(graph_, node)) {
      TROUPE_RETURN_IF_ERROR(CheckExpansion(counter_.NodesOf(function->name)));
      absl::StatusOr<FunctionBody> body = BodyOf(node, *function);
      if (body.ok()) return Inline(node, function->name, *body);
      if (absl::IsResourceExhausted(body.status())) return body.status();
      MarkRefused(node, body.status());
    } else if (CallsForEachRow(node)) {
      absl::StatusOr<Expansion> loop = RewriteAsLoop(graph_, node);
      if (loop.ok()) {
        expansions_[&node] = *std::move(loop);
      } else {
        MarkRefused(node, loop.status());
      }
      conditional_.resize(graph_.size(), conditional_[node.id]);
      stacks_.resize(graph_.size(),
                     std::shared_ptr<const CallStack>(stacks_[node.id]));
    } else if (IsJoin(node) && should_open_ && should_open_(node)) {
      TROUPE_ASSIGN_OR_RETURN(expansions_[&node], OpenJoin(graph_, node));
      conditional_.resize(graph_.size(), conditional_[node.id]);
      stacks_.resize(graph_.size());
    } else if (devices_ != nullptr && IsFunctionalControlFlow(node)) {
      for (Output& input : node.inputs) input = Resolve(input);
      if (!SpansDevices(graph_, node, *devices_,
                        should_open_ && should_open_(node)))
        return absl::OkStatus();
      TROUPE_ASSIGN_OR_RETURN(expansions_[&node],
                              LowerControlFlow(graph_, node));
      // Its calls are gated by control edges of their own.
      conditional_.resize(graph_.size(), false);
      stacks_.resize(graph_.size(),
                     std::shared_ptr<const CallStack>(stacks_[node.id]));
    } else if (!is_scalar_function_) {
      for (const std::string& attr : ScalarFunctionsOf(node)) {
        const absl::Status status = CarryScalarFunction(node, attr);
        if (absl::IsResourceExhausted(status)) return status;
        if (!status.ok()) MarkRefused(node, status);
      }
    }
    return absl::OkStatus();
  }

  absl::Status CarryScalarFunction(Node& node, const std::string& attr) {
    const std::vector<FunctionRef>& named = node.attrs.Find(attr)->functions;
    if (named.empty()) return InvalidArgument("'", attr, "' names no function");
    TROUPE_ASSIGN_OR_RETURN(FunctionBody body,
                            InstantiateFunction(graph_, named[0]));
    const ShouldOpen never;
    Inliner inner(body.graph, /*devices=*/nullptr, never);
    inner.is_scalar_function_ = true;
    TROUPE_RETURN_IF_ERROR(inner.Run(0).status());
    for (const auto& inside : body.graph.nodes()) {
      TROUPE_RETURN_IF_ERROR(RefusalOf(*inside));
      TROUPE_RETURN_IF_ERROR(meter_.Add(*inside));
    }
    CarryFunction(body.graph, attr, node.attrs);
    return absl::OkStatus();
  }

  absl::StatusOr<FunctionBody> BodyOf(const Node& call,
                                      const FunctionRef& function) const {
    TROUPE_RETURN_IF_ERROR(
        CheckNotRecursive(function.name, stacks_[call.id].get()));
    TROUPE_ASSIGN_OR_RETURN(FunctionBody body,
                            InstantiateFunction(graph_, function));
    TROUPE_RETURN_IF_ERROR(
        CheckCallTypes(body, call.input_types, &call.output_types));
    return body;
  }

  // What the body's arguments and input-free nodes wait for, so that they stay
  // in the call's loop and branch and after its control inputs. May be null.
  absl::StatusOr<Node*> AddGate(const Node& call) {
    NodeBuilder build(graph_, call.name);
    std::vector<Node*> sources = call.control_inputs;
    if (conditional_[call.id]) {
      for (const Output& input : call.inputs)
        sources.push_back(build.Identity(input).node);
    }
    if (sources.empty()) return nullptr;
    Node* gate = build.Add({.name = "gate",
                            .op = "NoOp",
                            .device = call.device,
                            .control_inputs = std::move(sources)});
    TROUPE_RETURN_IF_ERROR(build.status());
    return gate;
  }

  absl::StatusOr<Node*> Copy(const Node& node, const Node& call) {
    const std::string prefix = call.name + "/";
    NodeSpec spec = {.name = graph_.UniqueName(prefix + node.name),
                     .op = "Identity"};
    if (node.role == NodeRole::kArg || node.role == NodeRole::kRetval) {
      spec.attrs.Set("T", *node.attrs.Find("T"));
      if (node.role == NodeRole::kArg)
        spec.inputs = {call.inputs[node.attrs.Int("index")]};
    } else {
      spec.op = node.op;
      spec.attrs = ScopedAttributes(node, prefix);
      spec.device = MergeDevices(node.device, call.device);
    }
    TROUPE_ASSIGN_OR_RETURN(Node * copy,
                            graph_.AddUnconnectedNode(std::move(spec)));
    if (copy->schema == nullptr) copy->output_types = node.output_types;
    TROUPE_RETURN_IF_ERROR(meter_.Add(*copy));
    return copy;
  }

  absl::Status Inline(Node& call, const std::string& function,
                      const FunctionBody& body) {
    TROUPE_ASSIGN_OR_RETURN(Node * gate, AddGate(call));
    TROUPE_ASSIGN_OR_RETURN(const std::vector<bool> conditional,
                            UnderControlFlow(body.graph));
    const int offset = graph_.size();
    conditional_.resize(offset);
    for (const auto& node : body.graph.nodes()) {
      TROUPE_RETURN_IF_ERROR(Copy(*node, call).status());
      conditional_.push_back(conditional[node->id]);
    }
    stacks_.resize(graph_.size(), std::make_shared<CallStack>(
                                      CallStack{function, stacks_[call.id]}));

    const auto copy_of = [&](const Node* node) {
      return graph_.node(offset + node->id);
    };
    for (const auto& node : body.graph.nodes()) {
      Node* copy = copy_of(node.get());
      for (const Output& input : node->inputs)
        copy->inputs.push_back({copy_of(input.node), input.index});
      for (const Node* source : node->control_inputs)
        copy->control_inputs.push_back(copy_of(source));
      // A nested call passes the gate on to its own input-free nodes. One in a
      // loop of the body's has a gate of its own, in that loop's frame.
      const bool opens_up =
          !conditional[node->id] && CalledFunction(graph_, *copy).has_value();
      const bool is_source =
          node->inputs.empty() && node->control_inputs.empty();
      if (gate != nullptr && (is_source || opens_up))
        copy->control_inputs.push_back(gate);
    }

    Expansion& expansion = expansions_[&call];
    const std::string gradient = CustomGradientOf(graph_.functions(), function);
    for (const Node* result : body.results) {
      expansion.results.push_back({copy_of(result), 0});
      if (!gradient.empty())
        copy_of(result)->attrs.Set(kCustomGradientAttr,
                                   AttrValue::String(gradient));
    }
    // A function from before control results is done when its results are.
    for (const Node* effect :
         body.control_results.empty() ? body.results : body.control_results) {
      expansion.effects.push_back(copy_of(effect));
    }
    if (gate != nullptr) expansion.effects.push_back(gate);
    return absl::OkStatus();
  }

  Graph& graph_;
  const DeviceSet* devices_;
  const ShouldOpen& should_open_;
  bool is_scalar_function_ = false;  // These do not nest.
  ExpansionCounter counter_;
  ExpansionMeter meter_;
  std::vector<bool> conditional_;                         // By node id.
  std::vector<std::shared_ptr<const CallStack>> stacks_;  // By node id.
  absl::flat_hash_map<Node*, Expansion> expansions_;
};

}  // namespace

absl::StatusOr<CallResults> InlineCalls(Graph& graph, int first_id,
                                        const DeviceSet* devices,
                                        const ShouldOpen& should_open) {
  return Inliner(graph, devices, should_open).Run(first_id);
}

}  // namespace troupe
