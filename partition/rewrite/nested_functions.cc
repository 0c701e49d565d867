#include "partition/rewrite/nested_functions.h"

#include <google/protobuf/text_format.h>

#include <set>
#include <utility>

#include "partition/place/on_host.h"
#include "partition/rewrite/inline_calls.h"
#include "partition/rewrite/read_references.h"
#include "runtime/graph/codec/attr_proto.h"
#include "runtime/graph/state_kind.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

constexpr size_t kMaxBodies = 100'000;

// Text, because its maps are sorted.
std::string InstanceKey(const FunctionRef& function) {
  pb::AttrValue proto;
  EncodeAttr(AttrValue::Function(function), proto);
  std::string key;
  google::protobuf::TextFormat::PrintToString(proto, &key);
  return key;
}

absl::Status Prepare(FunctionBody& body) {
  TROUPE_RETURN_IF_ERROR(
      InlineCalls(body.graph, 0, /*devices=*/nullptr).status());
  std::vector<Node*> roots = body.results;
  roots.insert(roots.end(), body.args.begin(), body.args.end());
  roots.insert(roots.end(), body.control_results.begin(),
               body.control_results.end());
  body.graph.Retain(ReachableFrom(body.graph, roots));
  TROUPE_RETURN_IF_ERROR(MarkBodyOnHost(body));
  for (const auto& node : body.graph.nodes()) node->device.clear();
  return ReadReferences(body.graph);
}

}  // namespace

absl::Status NestedFunctions::AddFrom(Graph& graph) {
  unvisited_ = {&graph};
  return BindUnvisited();
}

absl::Status NestedFunctions::AddFor(const Graph& graph, Node& node) {
  TROUPE_RETURN_IF_ERROR(Annotate(BindNode(graph, node), node.Describe()));
  return BindUnvisited();
}

absl::Status NestedFunctions::BindUnvisited() {
  while (!unvisited_.empty()) {
    Graph& next = *unvisited_.back();
    unvisited_.pop_back();
    for (const auto& node : next.nodes()) {
      if (IsFunctionalControlFlow(*node)) {
        TROUPE_RETURN_IF_ERROR(
            Annotate(BindNode(next, *node), node->Describe()));
      } else if (!BranchesOf(*node).empty()) {
        return InvalidArgument(node->Describe(), " may stand only in a plan");
      }
    }
  }
  return absl::OkStatus();
}

absl::Status NestedFunctions::BindNode(const Graph& graph, Node& node) {
  const auto args =
      absl::MakeConstSpan(node.input_types).subspan(IsWhile(node) ? 0 : 1);
  for (const AttrSchema& attr : node.schema->attrs) {
    if (attr.kind != AttrKind::kFunction) continue;
    AttrValue value = *node.attrs.Find(attr.name);
    for (FunctionRef& function : value.functions) {
      TROUPE_ASSIGN_OR_RETURN(FunctionBody * body,
                              Instantiate(graph, function));
      const bool is_condition = attr.name == "cond";
      TROUPE_RETURN_IF_ERROR(CheckCallTypes(
          *body, args, is_condition ? nullptr : &node.output_types));
      if (is_condition && body->results.size() != 1)
        return InvalidArgument("a loop's condition must have one result");
      TROUPE_RETURN_IF_ERROR(PassHostMarkOn(node, *body));
    }
    node.attrs.Set(attr.name, std::move(value));
  }
  return absl::OkStatus();
}

absl::StatusOr<FunctionBody*> NestedFunctions::Instantiate(
    const Graph& graph, FunctionRef& function) {
  // A key spells out the attributes' tensors, with up to four bytes for each.
  TROUPE_RETURN_IF_ERROR(meter_.Add(4 * BytesWithTensors(function.attrs)));
  std::string& name = names_[InstanceKey(function)];
  if (name.empty()) {
    if (bodies_.size() >= kMaxBodies)
      return ResourceExhausted("a callable may use at most ", kMaxBodies,
                               " functions");
    TROUPE_ASSIGN_OR_RETURN(FunctionBody body,
                            InstantiateFunction(graph, function));
    TROUPE_RETURN_IF_ERROR(Prepare(body));
    for (const auto& node : body.graph.nodes())
      TROUPE_RETURN_IF_ERROR(meter_.Add(*node));
    name = Add(function.name, std::move(body));
    // A pass may copy the body under another name.
    for (const auto& node : bodies_.at(name).graph.nodes())
      PinResourceName(node->op, name + "/" + node->name, node->attrs);
    unvisited_.push_back(&bodies_.at(name).graph);
  }
  function = {name};
  return &bodies_.at(name);
}

std::string NestedFunctions::Add(const std::string& base, FunctionBody body) {
  std::string name = base;
  while (bodies_.contains(name)) absl::StrAppend(&name, "_", bodies_.size());
  bodies_.emplace(name, std::move(body));
  return name;
}

void NestedFunctions::RetainFor(const Graph& graph) {
  std::set<std::string> needed;
  for (const auto& node : graph.nodes()) {
    for (std::string& name : NeededBy(*node)) needed.insert(std::move(name));
  }
  std::erase_if(bodies_,
                [&](const auto& body) { return !needed.contains(body.first); });
  std::erase_if(
      names_, [&](const auto& name) { return !needed.contains(name.second); });
}

std::vector<std::string> NestedFunctions::NeededBy(const Node& node) const {
  std::vector<std::string> names;
  std::set<std::string> seen;
  const auto add_branches = [&](const Node& caller) {
    for (const FunctionRef& function : BranchesOf(caller)) {
      if (seen.insert(function.name).second) names.push_back(function.name);
    }
  };
  add_branches(node);
  for (size_t next = 0; next < names.size();) {
    for (const auto& inner : bodies_.at(names[next++]).graph.nodes())
      add_branches(*inner);
  }
  return names;
}

}  // namespace troupe
