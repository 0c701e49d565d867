#include "partition/state/trace_saver.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "partition/rewrite/calls.h"
#include "partition/rewrite/prune_rewrite.h"
#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

// The inputs of SaveV2 and RestoreV2.
enum SaverInput { kPrefixInput, kKeysInput, kSlicesInput, kFirstValueInput };

bool PassesInputsOn(const Node& node) { return node.traits().forwards; }

Output BehindIdentities(Output tensor) {
  while (PassesInputsOn(*tensor.node))
    tensor = tensor.node->inputs[tensor.index];
  return tensor;
}

// Then a node may run many times or never, or name state that is not in sight.
bool HasControlFlow(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const auto& node) {
    return node->role >= NodeRole::kSwitch || IsFunctionalControlFlow(*node);
  });
}

// For each item, how many times the nodes that `counts` picks take it.
std::map<int, int> CountUses(const Graph& graph, ItemOfNode item_of,
                             absl::FunctionRef<bool(const Node&)> counts) {
  std::map<int, int> uses;
  for (const auto& node : graph.nodes()) {
    if (PassesInputsOn(*node) || !counts(*node)) continue;
    for (const Output& input : node->inputs) {
      if (const auto item = item_of(*BehindIdentities(input).node))
        ++uses[*item];
    }
  }
  return uses;
}

bool OnlyReadsForSaving(const Node& node) {
  return node.traits().reads != Reads::kNothing ||
         node.traits().saver == Saver::kSave;
}

bool HoldsVariable(const Node& node) {
  return node.traits().holds == Holds::kVariable;
}

// The holder whose value `tensor` is a part of, with the number of that part.
std::optional<Output> SavedPartOf(Output tensor) {
  tensor = BehindIdentities(tensor);
  const Node& node = *tensor.node;
  if (HoldsVariable(node) && tensor.type().is_ref) return tensor;
  const bool exports = node.traits().saver == Saver::kExport;
  if (!exports && node.traits().reads != Reads::kValue) return std::nullopt;
  Node* holder = BehindIdentities(node.inputs[0]).node;
  if (holder->traits().holds == Holds::kNothing ||
      exports == HoldsVariable(*holder))
    return std::nullopt;
  return Output{holder, tensor.index};
}

// Finds the assignments that do no more than put a checkpoint's entries into a
// variable or a table.
class RestoreTracer {
 public:
  RestoreTracer(const Graph& graph, Output filename, ItemOfNode item_of)
      : graph_(graph),
        filename_(filename),
        item_of_(item_of),
        uses_(CountUses(graph, item_of, [](const Node&) { return true; })) {}

  void Trace(pb::TracedRestore& trace) const {
    std::map<int, pb::TracedRestore::Assignment> plain;  // By node id.
    std::vector<Node*> others;
    for (const auto& node : graph_.nodes()) {
      if (auto assignment = AsAssignment(*node)) {
        plain[node->id] = *std::move(assignment);
      } else if (!DoesNothingItself(*node)) {
        others.push_back(node.get());
      }
    }
    // An assignment that the others wait for runs with them.
    const std::vector<bool> runs = ReachableFrom(graph_, others);
    for (auto& [id, assignment] : plain) {
      if (!runs[id]) *trace.add_assignment() = std::move(assignment);
    }
    for (const Node* node : others) trace.add_target(node->name);
    std::set<std::string> fed;
    for (const auto& node : graph_.nodes()) {
      for (const Output& input : node->inputs) {
        if (!runs[node->id] || !IsPlainRead(*input.node)) continue;
        if (fed.insert(input.name()).second) *trace.add_feed() = EntryOf(input);
      }
    }
  }

 private:
  static Tensor StringsOf(const Node& read, int input) {
    const Node& source = *BehindIdentities(read.inputs[input]).node;
    if (source.role != NodeRole::kConst) return Tensor();
    const Tensor value = source.attrs.TensorValue("value");
    return value.has_value() && value.dtype() == DType::kString &&
                   value.shape() == Shape{std::ssize(read.output_types)}
               ? value
               : Tensor();
  }

  // Whether it reads the checkpoint that is fed, under keys that are constant.
  bool IsPlainRead(const Node& node) const {
    if (node.traits().saver != Saver::kRestore) return false;
    Output prefix = node.inputs[kPrefixInput];
    while (prefix != filename_ && PassesInputsOn(*prefix.node))
      prefix = prefix.node->inputs[prefix.index];
    return prefix == filename_ && StringsOf(node, kKeysInput).has_value() &&
           StringsOf(node, kSlicesInput).has_value();
  }

  bool DoesNothingItself(const Node& node) const {
    return node.role == NodeRole::kConst ||
           (node.traits().cost == OpCost::kNone && node.inputs.empty() &&
            node.output_types.empty()) ||
           &node == filename_.node || PassesInputsOn(node) ||
           item_of_(node).has_value() || IsPlainRead(node);
  }

  static pb::TracedRestore::Entry EntryOf(Output read) {
    pb::TracedRestore::Entry entry;
    entry.set_key(
        StringsOf(*read.node, kKeysInput).data<std::string>()[read.index]);
    entry.set_slice(
        StringsOf(*read.node, kSlicesInput).data<std::string>()[read.index]);
    entry.set_dtype(EncodeType(read.type().dtype));
    entry.set_tensor(read.name());
    return entry;
  }

  std::optional<pb::TracedRestore::Assignment> AsAssignment(
      const Node& node) const {
    if (node.traits().saver != Saver::kReplace) return std::nullopt;
    const Node& holder = *BehindIdentities(node.inputs[0]).node;
    const std::optional<int> item = item_of_(holder);
    if (!item || uses_.at(*item) != 1 ||
        holder.traits().holds == Holds::kNothing ||
        node.inputs.size() != (HoldsVariable(holder) ? 2U : 3U))
      return std::nullopt;
    pb::TracedRestore::Assignment assignment;
    assignment.set_item(*item);
    assignment.set_checks_shape(node.attrs.Bool("validate_shape"));
    // Such a check may be against the shape that the variable has by then.
    if (assignment.checks_shape() &&
        !holder.attrs.Shape("shape").IsFullyKnown())
      return std::nullopt;
    for (size_t i = 1; i < node.inputs.size(); ++i) {
      const Output value = BehindIdentities(node.inputs[i]);
      if (!IsPlainRead(*value.node)) return std::nullopt;
      *assignment.add_part() = EntryOf(value);
    }
    return assignment;
  }

  const Graph& graph_;
  const Output filename_;
  const ItemOfNode item_of_;
  const std::map<int, int> uses_;
};

}  // namespace

absl::Status TraceSave(const SessionGraph& session,
                       const std::string& save_tensor, ItemOfNode item_of,
                       pb::StateList& list) {
  pb::CallableOptions options;
  options.add_fetch(save_tensor);
  TROUPE_ASSIGN_OR_RETURN(const CallableGraph saver, session.Extract(options));
  const bool is_traceable = !HasControlFlow(saver.graph);
  const std::map<int, int> other_uses =
      CountUses(saver.graph, item_of,
                [](const Node& node) { return !OnlyReadsForSaving(node); });
  for (const auto& node : saver.graph.nodes()) {
    if (node->traits().saver != Saver::kSave) continue;
    pb::TracedSave& save = *list.add_save();
    save.set_node(node->name);
    save.set_keys(node->inputs[kKeysInput].name());
    save.set_slices(node->inputs[kSlicesInput].name());
    for (size_t i = kFirstValueInput; i < node->inputs.size(); ++i) {
      pb::TracedSave::Value& value = *save.add_value();
      const std::optional<Output> part = SavedPartOf(node->inputs[i]);
      const std::optional<int> item =
          part && is_traceable ? item_of(*part->node) : std::nullopt;
      if (item && !other_uses.contains(*item)) {
        value.set_item(*item);
        value.set_part(part->index);
      } else {
        value.set_tensor(node->inputs[i].name());
      }
    }
  }
  if (list.save_size() > 0) return absl::OkStatus();
  return Unimplemented(
      "the model's saver has no SaveV2 node; export the model again with a "
      "newer TensorFlow");
}

absl::Status TraceRestore(const SessionGraph& session,
                          const std::string& restore_op,
                          const std::string& filename_tensor,
                          ItemOfNode item_of, pb::TracedRestore& trace) {
  pb::CallableOptions options;
  options.add_feed(filename_tensor);
  options.add_target(restore_op);
  TROUPE_ASSIGN_OR_RETURN(const CallableGraph saver, session.Extract(options));
  TROUPE_ASSIGN_OR_RETURN(
      const Output filename,
      FindTensor(saver.graph, saver.options.feed(0), "feed"));
  if (HasControlFlow(saver.graph)) {
    trace.add_target(restore_op);
  } else {
    RestoreTracer(saver.graph, filename, item_of).Trace(trace);
  }
  return absl::OkStatus();
}

}  // namespace troupe
