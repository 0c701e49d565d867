#include "cluster/state/state_holder.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "cluster/state/node_def.h"
#include "runtime/graph/codec/attr_proto.h"

namespace troupe {

std::optional<StateHolder> StateHolder::Of(const pb::NodeDef& node) {
  const std::string& op = node.op();
  const bool is_table = op.starts_with("MutableHashTable");
  if (!is_table && op != "VarHandleOp" && op != "VariableV2" &&
      op != "Variable")
    return std::nullopt;
  // Attributes that do not decode fail the import.
  const Attributes attrs = DecodeAttrs(node.attr()).value_or(Attributes());
  const std::string shared_name = attrs.String("shared_name");
  StateHolder holder = {
      .node = node.name(),
      .resource = absl::StrCat(attrs.String("container"), "/",
                               shared_name.empty() ? node.name() : shared_name),
      .is_reference = is_table ? !op.ends_with("V2") : op != "VarHandleOp"};
  if (is_table) {
    holder.parts = {{node.name() + "-keys", attrs.Type("key_dtype")},
                    {node.name() + "-values", attrs.Type("value_dtype")}};
  } else {
    // The oldest op writes an unknown shape as that of a scalar.
    holder.parts = {{node.name(), attrs.Type("dtype"),
                     op == "Variable" ? PartialShape() : attrs.Shape("shape")}};
  }
  return holder;
}

std::vector<StateHolder> StateHolder::AllIn(const pb::GraphDef& graph) {
  std::vector<StateHolder> holders;
  for (const pb::NodeDef& node : graph.node()) {
    if (std::optional<StateHolder> holder = Of(node))
      holders.push_back(*std::move(holder));
  }
  return holders;
}

bool StateHolder::CanBeSaved() const {
  return std::ranges::all_of(parts, [](const Part& part) {
    return IsPlain(part.dtype) || part.dtype == DType::kString;
  });
}

std::string StateHolder::AddProbe(pb::GraphDef& graph,
                                  const std::string& name) const {
  if (!is_reference)
    return AddNodeDef(graph, name, "VarIsInitializedOp", {node}, {});
  return AddNodeDef(graph, name, "IsVariableInitialized", {node},
                    {{"dtype", AttrValue::Type(parts[0].dtype)}});
}

std::vector<std::string> StateHolder::AddReader(pb::GraphDef& graph,
                                                const std::string& name) const {
  if (!is_table()) {
    return {AddNodeDef(
        graph, name, is_reference ? "Identity" : "ReadVariableOp", {node},
        {{is_reference ? "T" : "dtype", AttrValue::Type(parts[0].dtype)}})};
  }
  AddNodeDef(graph, name,
             is_reference ? "LookupTableExport" : "LookupTableExportV2", {node},
             {{"Tkeys", AttrValue::Type(parts[0].dtype)},
              {"Tvalues", AttrValue::Type(parts[1].dtype)}});
  return {name + ":0", name + ":1"};
}

std::vector<std::string> StateHolder::AddFeeds(pb::GraphDef& graph,
                                               const std::string& name) const {
  std::vector<std::string> feeds;
  feeds.reserve(parts.size());
  for (const Part& part : parts) {
    feeds.push_back(AddNodeDef(graph, absl::StrCat(name, "_", feeds.size()),
                               "Placeholder", {},
                               {{"dtype", AttrValue::Type(part.dtype)}}));
  }
  return feeds;
}

std::string StateHolder::AddWriter(
    pb::GraphDef& graph, const std::string& name,
    const std::vector<std::string>& values) const {
  if (!is_table()) {
    return AddNodeDef(
        graph, name, is_reference ? "Assign" : "AssignVariableOp",
        {node, values[0]},
        {{is_reference ? "T" : "dtype", AttrValue::Type(parts[0].dtype)},
         {"validate_shape", AttrValue::Bool(false)}});
  }
  return AddNodeDef(graph, name,
                    is_reference ? "LookupTableImport" : "LookupTableImportV2",
                    {node, values[0], values[1]},
                    {{"Tin", AttrValue::Type(parts[0].dtype)},
                     {"Tout", AttrValue::Type(parts[1].dtype)}});
}

}  // namespace troupe
