#include "partition/state/list_state.h"

#include <algorithm>
#include <map>
#include <string>
#include <tuple>
#include <utility>

#include "partition/distribute/shard/effects.h"
#include "partition/place/large_constants.h"
#include "partition/place/place.h"
#include "partition/rewrite/nested_functions.h"
#include "partition/rewrite/prune_rewrite.h"
#include "partition/state/trace_saver.h"
#include "runtime/graph/codec/attr_proto.h"
#include "runtime/graph/shards.h"
#include "runtime/graph/state_kind.h"

namespace troupe {
namespace {

// Nothing unless the node has inputs, and all are constants.
std::optional<AttrValue> ConstantInputsOf(const Node& node) {
  if (node.inputs.empty()) return std::nullopt;
  AttrValue values = {.kind = AttrKind::kTensor, .is_list = true};
  for (Output input : node.inputs) {
    while (input.node->traits().forwards)
      input = input.node->inputs[input.index];
    if (input.node->role != NodeRole::kConst) return std::nullopt;
    values.tensors.push_back(input.node->attrs.TensorValue("value"));
    if (!values.tensors.back().has_value()) return std::nullopt;
  }
  return values;
}

class StateLister {
 public:
  // Values are those of variables, tables and large constants.
  enum class Scope { kValues, kEverything };

  explicit StateLister(Scope scope) : scope_(scope) {}

  void AddNode(const Node& node, pb::StateItem::Origin origin) {
    if (!node.traits().large_constant) {
      Add(node, "", node.device, origin);
      return;
    }
    for (const std::string& device : DevicesOfConstant(node))
      Add(node, "", device, origin);
  }

  // `functions` must have the bodies of `caller`.
  void AddBodies(const Node& caller, const NestedFunctions& functions) {
    for (const std::string& name : functions.NeededBy(caller)) {
      const Graph& body = functions.bodies().at(name).graph;
      const Function* function = body.functions().Find(name);
      // Which instance of such a function has which name depends on the plan.
      const bool has_instances =
          function == nullptr || !function->signature.attrs.empty();
      for (const auto& node : body.nodes()) {
        pb::StateItem* item =
            Add(*node, name + "/", caller.device, pb::StateItem::BODY);
        if (item == nullptr) continue;
        item->set_function(name);
        if (has_instances &&
            node->attrs.String("shared_name") == item->holder().name())
          item->set_obstacle(
              absl::StrCat("it has no shared_name, and the "
                           "function '",
                           name, "' takes attributes"));
      }
    }
  }

  std::optional<int> IndexOf(const Node& node) const {
    if (!Wants(node)) return std::nullopt;
    const auto found = indexes_.find(KeyOf(node, "", node.device));
    if (found == indexes_.end()) return std::nullopt;
    return found->second;
  }

  pb::StateList& list() { return list_; }

 private:
  using Key = std::tuple<std::string, std::string, std::string>;

  static bool IsRandom(const Node& node) { return node.traits().random; }

  bool Wants(const Node& node) const {
    if (node.schema == nullptr ||
        node.attrs.String("shared_name") == kAnonymousName)
      return false;
    return node.traits().holds != Holds::kNothing ||
           node.traits().large_constant ||
           (scope_ == Scope::kEverything && node.schema->is_stateful &&
            !node.traits().transient &&
            (IsRandom(node) || node.schema->FindAttr("container") != nullptr));
  }

  // Device, container and name. `prefix` is what the executor puts before the
  // names of a body's nodes.
  static Key KeyOf(const Node& node, const std::string& prefix,
                   const std::string& device) {
    const std::string name = node.attrs.String("shared_name");
    return {device, IsRandom(node) ? "_random" : node.attrs.String("container"),
            name.empty() ? prefix + node.name : name};
  }

  // Null unless the node adds an item.
  pb::StateItem* Add(const Node& node, const std::string& prefix,
                     const std::string& device, pb::StateItem::Origin origin) {
    if (!Wants(node)) return nullptr;
    const auto [entry, is_new] =
        indexes_.try_emplace(KeyOf(node, prefix, device), list_.item_size());
    if (!is_new) {
      if (origin == pb::StateItem::GRAPH)
        list_.mutable_item(entry->second)->add_other_name(node.name);
      return nullptr;
    }
    pb::StateItem& item = *list_.add_item();
    item.set_origin(origin);
    pb::NodeDef& holder = *item.mutable_holder();
    holder.set_name(prefix + node.name);
    holder.set_op(IsRandom(node) ? kRandomStreamsHolder : node.op);
    holder.set_device(device);
    AttrMapProto& attrs = *holder.mutable_attr();
    if (!IsRandom(node)) {
      for (const AttrSchema& attr : node.schema->attrs)
        EncodeAttr(*node.attrs.Find(attr.name), attrs[attr.name]);
      if (const std::optional<AttrValue> inputs = ConstantInputsOf(node))
        EncodeAttr(*inputs, attrs[kHolderInputsAttr]);
    }
    if (const std::optional<Shards> shards = Shards::Of(node.attrs)) {
      Attributes division;
      shards->Record(division);
      for (const auto& [name, value] : division.entries())
        EncodeAttr(value, attrs[name]);
    }
    attrs[IsRandom(node) ? "stream" : "shared_name"].set_s(
        std::get<2>(entry->first));
    return &item;
  }

  const Scope scope_;
  pb::StateList list_;
  std::map<Key, int> indexes_;
};

bool AnyFunctionHoldsState(const Graph& graph) {
  return std::ranges::any_of(graph.functions().all(), [](const auto& entry) {
    return std::ranges::any_of(
        entry.second->definition->node_def(), [](const pb::NodeDef& node) {
          return StateKindOf(node.op()) != StateKind::kOther;
        });
  });
}

std::vector<pb::NodeDef> HoldersOf(pb::StateList& list) {
  std::vector<pb::NodeDef> holders;
  for (pb::StateItem& item : *list.mutable_item())
    holders.push_back(std::move(*item.mutable_holder()));
  return holders;
}

bool MayWriteState(const Node& node, const NestedFunctions& functions) {
  if (!IsFunctionalControlFlow(node)) return ChangesResource(node);
  for (const std::string& name : functions.NeededBy(node)) {
    for (const auto& inner : functions.bodies().at(name).graph.nodes()) {
      if (!IsFunctionalControlFlow(*inner) && ChangesResource(*inner))
        return true;
    }
  }
  return false;
}

}  // namespace

absl::Status PruneToRun(CallableGraph& callable, NestedFunctions& functions) {
  const pb::CallableOptions& options = callable.options;
  TROUPE_RETURN_IF_ERROR(
      RewriteGraphForExecution(
          callable.graph, {options.feed().begin(), options.feed().end()},
          {options.fetch().begin(), options.fetch().end()},
          {options.target().begin(), options.target().end()}, DeviceInfo(),
          /*use_function_convention=*/true)
          .status());
  return functions.AddFrom(callable.graph);
}

absl::StatusOr<pb::StateList> ListState(const SessionGraph& session,
                                        const pb::ListStateRequest& request) {
  auto [graph, is_inlined] = session.Whole();
  StateLister lister(StateLister::Scope::kValues);
  for (const bool inlined : {false, true}) {
    for (const auto& node : graph.nodes()) {
      if (is_inlined[node->id] == inlined)
        lister.AddNode(*node,
                       inlined ? pb::StateItem::CALL : pb::StateItem::GRAPH);
    }
  }
  if (AnyFunctionHoldsState(graph)) {
    for (const auto& node : graph.nodes()) {
      if (!IsFunctionalControlFlow(*node)) continue;
      // A node whose bodies cannot be built has never run.
      NestedFunctions functions;
      if (functions.AddFor(graph, *node).ok())
        lister.AddBodies(*node, functions);
    }
  }
  const auto item_of = [&](const Node& node) { return lister.IndexOf(node); };
  pb::StateList& list = lister.list();
  if (!request.save_tensor().empty())
    TROUPE_RETURN_IF_ERROR(
        TraceSave(session, request.save_tensor(), item_of, list));
  if (!request.restore_op().empty())
    TROUPE_RETURN_IF_ERROR(TraceRestore(session, request.restore_op(),
                                        request.filename_tensor(), item_of,
                                        *list.mutable_restore()));
  return std::move(list);
}

absl::StatusOr<std::vector<pb::NodeDef>> ListState(CallableGraph callable) {
  NestedFunctions functions;
  TROUPE_RETURN_IF_ERROR(PruneToRun(callable, functions));
  StateLister lister(StateLister::Scope::kEverything);
  for (const auto& node : callable.graph.nodes()) {
    lister.AddNode(*node, pb::StateItem::GRAPH);
    lister.AddBodies(*node, functions);
  }
  return HoldersOf(lister.list());
}

absl::StatusOr<std::vector<pb::NodeDef>> ListChangedState(
    CallableGraph callable) {
  NestedFunctions functions;
  TROUPE_RETURN_IF_ERROR(PruneToRun(callable, functions));
  StateLister lister(StateLister::Scope::kValues);
  std::vector<const Node*> open;
  for (const auto& node : callable.graph.nodes()) {
    if (!MayWriteState(*node, functions)) continue;
    open.push_back(node.get());
    lister.AddBodies(*node, functions);
  }
  // Handles are followed back to their holders.
  for (std::vector<bool> seen(callable.graph.size()); !open.empty();) {
    const Node& node = *open.back();
    open.pop_back();
    if (seen[node.id]) continue;
    seen[node.id] = true;
    lister.AddNode(node, pb::StateItem::GRAPH);
    for (const Output& input : node.inputs) {
      if (CarriesHandle(input.type())) open.push_back(input.node);
    }
  }
  return HoldersOf(lister.list());
}

}  // namespace troupe
