#include "partition/list_state.h"

#include <map>
#include <string>
#include <tuple>
#include <utility>

#include "partition/rewrite/nested_functions.h"
#include "partition/rewrite/prune_rewrite.h"
#include "runtime/graph/codec/attr_proto.h"

namespace troupe {
namespace {

// By device, container and name.
using Holders =
    std::map<std::tuple<std::string, std::string, std::string>, pb::NodeDef>;

// `scope` is what the executor puts before the names of a body's nodes.
void AddState(const Node& node, const std::string& scope,
              const std::string& device, Holders& holders) {
  if (node.schema == nullptr || !node.schema->is_stateful) return;
  const bool is_random = node.schema->FindAttr("seed2") != nullptr;
  if (!is_random && node.schema->FindAttr("container") == nullptr) return;
  std::string name = node.attrs.String("shared_name");
  if (name.empty()) name = scope + node.name;
  const auto [entry, is_new] = holders.try_emplace(
      {device, is_random ? "_random" : node.attrs.String("container"), name});
  if (!is_new) return;
  pb::NodeDef& holder = entry->second;
  holder.set_name(scope + node.name);
  holder.set_op(is_random ? "_GetRandomState" : node.op);
  holder.set_device(device);
  AttrMapProto& attrs = *holder.mutable_attr();
  if (!is_random) {
    for (const AttrSchema& attr : node.schema->attrs)
      EncodeAttr(*node.attrs.Find(attr.name), attrs[attr.name]);
  }
  attrs[is_random ? "stream" : "shared_name"].set_s(name);
}

}  // namespace

absl::StatusOr<std::vector<pb::NodeDef>> ListState(CallableGraph callable) {
  Graph& graph = callable.graph;
  const pb::CallableOptions& options = callable.options;
  TROUPE_RETURN_IF_ERROR(
      RewriteGraphForExecution(
          graph, {options.feed().begin(), options.feed().end()},
          {options.fetch().begin(), options.fetch().end()},
          {options.target().begin(), options.target().end()}, DeviceInfo(),
          /*use_function_convention=*/true)
          .status());
  NestedFunctions functions;
  TROUPE_RETURN_IF_ERROR(functions.AddFrom(graph));
  Holders holders;
  for (const auto& node : graph.nodes()) {
    AddState(*node, "", node->device, holders);
    for (const std::string& body : functions.NeededBy(*node)) {
      for (const auto& inner : functions.bodies().at(body).graph.nodes())
        AddState(*inner, body + "/", node->device, holders);
    }
  }
  std::vector<pb::NodeDef> list;
  for (auto& [key, holder] : holders) list.push_back(std::move(holder));
  return list;
}

}  // namespace troupe
