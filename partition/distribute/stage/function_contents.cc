#include "partition/distribute/stage/function_contents.h"

#include "proto/graph.pb.h"
#include "runtime/graph/state_kind.h"

namespace troupe {
namespace {

constexpr int kMostNestedFunctions = 500;

Contents ContentsOfOp(const OpTraits& traits) {
  return {.writes_variables = traits.writes != Writes::kNothing &&
                              traits.writes != Writes::kEntries,
          .must_stay = traits.files != Files::kNone ||
                       traits.collective != Collective::kNone};
}

std::optional<std::string> KeyOfState(const OpSchema* schema,
                                      const std::string& node,
                                      const std::string& container,
                                      const std::string& shared_name) {
  if (schema == nullptr || schema->FindAttr("shared_name") == nullptr ||
      shared_name == kAnonymousName)
    return std::nullopt;
  return absl::StrCat(container, "/", shared_name.empty() ? node : shared_name);
}

std::string StringAttr(const pb::NodeDef& node, const char* name) {
  const auto found = node.attr().find(name);
  return found != node.attr().end() ? found->second.s() : "";
}

}  // namespace

void Contents::Add(const Contents& other) {
  state_keys.insert(other.state_keys.begin(), other.state_keys.end());
  writes_variables |= other.writes_variables;
  must_stay |= other.must_stay;
}

Contents ContentsReader::Of(const Node& node) {
  Contents contents = ContentsOfOp(node.traits());
  if (std::optional<std::string> key = StateKeyOf(node))
    contents.state_keys.insert(*std::move(key));
  if (graph_.functions().Find(node.op) != nullptr)
    contents.Add(OfFunction(node.op, 0));
  for (const auto& [name, value] : node.attrs.entries()) {
    for (const FunctionRef& function : value.functions)
      contents.Add(OfFunction(function.name, 0));
  }
  return contents;
}

const Contents& ContentsReader::OfFunction(const std::string& name, int depth) {
  const auto [entry, is_new] = functions_.try_emplace(name);
  Contents& contents = entry->second;
  const Function* function = graph_.functions().Find(name);
  if (!is_new || function == nullptr || depth > kMostNestedFunctions)
    return contents;
  const auto add_callee = [&](const std::string& callee) {
    if (callee != name) contents.Add(OfFunction(callee, depth + 1));
  };
  for (const pb::NodeDef& node : function->definition->node_def()) {
    const OpSchema* schema = graph_.ops().Find(node.op());
    if (schema == nullptr) {
      add_callee(node.op());
      continue;
    }
    contents.Add(ContentsOfOp(schema->traits));
    if (std::optional<std::string> key =
            KeyOfState(schema, node.name(), StringAttr(node, "container"),
                       StringAttr(node, "shared_name")))
      contents.state_keys.insert(*std::move(key));
    // All that run a body on one device draw from the same streams.
    if (schema->traits.random && schema->is_stateful)
      contents.state_keys.insert(name);
    for (const auto& [key, value] : node.attr()) {
      if (value.has_func()) add_callee(value.func().name());
      for (const pb::NameAttrList& listed : value.list().func())
        add_callee(listed.name());
    }
  }
  return contents;
}

std::optional<std::string> StateKeyOf(const Node& node) {
  return KeyOfState(node.schema, node.name, node.attrs.String("container"),
                    node.attrs.String("shared_name"));
}

}  // namespace troupe
