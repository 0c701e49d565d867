#include "partition/distribute/replicate/microbatches.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "partition/distribute/cut/collectives.h"
#include "partition/distribute/replicate/copy_nodes.h"
#include "partition/distribute/replicate/share_builder.h"
#include "partition/optimize/fuse_gradients.h"
#include "partition/place/place.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

constexpr int64_t kMostUnrolledNodes = 2'000'000;

// A microbatch's nodes are known by this name scope, which later passes keep
// and hand on to the nodes that they make of them.
constexpr absl::string_view kMicrobatchScope = "troupe_microbatch_";

// Has an exchange take what all microbatches give, each sum as soon as it can.
absl::Status Accumulate(Graph& graph, Node& exchange,
                        const std::vector<std::vector<Node*>>& copies,
                        bool other_replicas) {
  std::vector<Output> parts;
  parts.reserve(copies.size());
  for (const std::vector<Node*>& copy : copies)
    parts.push_back(
        {copy[exchange.inputs[0].node->id], exchange.inputs[0].index});
  Output total;
  if (Directs(exchange, Directive::kAllGather)) {
    NodeBuilder build(graph, exchange.name);
    total = build.Value({.op = "_JoinRows",
                         .inputs = parts,
                         .attrs = exchange.attrs,
                         .device = exchange.device});
    TROUPE_RETURN_IF_ERROR(build.status());
  }
  for (size_t index = 0;
       Directs(exchange, Directive::kAllReduce) && index < parts.size();
       ++index) {
    NodeBuilder build(
        graph, absl::StrCat(kMicrobatchScope, index, "/", exchange.name));
    // A product can take in an AddV2. The first term's must not, or it would
    // wait for the second.
    if (index > 0 && CombinerOf(exchange) == Arithmetic::kAdd) {
      Attributes attrs;
      attrs.Set(kSameShapesAttr, AttrValue::Bool(true));
      total = build.Value({.op = "AddV2",
                           .inputs = {total, parts[index]},
                           .attrs = std::move(attrs),
                           .device = exchange.device});
    } else {
      total = CombineInOrder(
          build, CombinerOf(exchange),
          index == 0 ? std::vector{parts[0]} : std::vector{total, parts[index]},
          exchange.device);
    }
    TROUPE_RETURN_IF_ERROR(build.status());
  }
  exchange.inputs[0] = total;
  return other_replicas ? absl::OkStatus()
                        : graph.Replace(&exchange, "Identity", {total});
}

// Whether a stateful node can at most fail the run, as an Assert does.
bool OnlyChecks(const Node& node) {
  return node.traits().transient && node.traits().files == Files::kNone &&
         std::ranges::none_of(node.input_types, CarriesHandle) &&
         std::ranges::none_of(node.output_types, CarriesHandle);
}

bool CanRepeat(const Node& node) {
  const OpTraits& traits = node.traits();
  return node.role <= NodeRole::kConst && !IsExchange(node) &&
         traits.calls == Calls::kNothing &&
         (traits.reads != Reads::kNothing || OnlyChecks(node) ||
          (!node.schema->is_stateful &&
           std::ranges::none_of(node.input_types, &PortType::is_ref)));
}

// A node that only orders others, such as the end of one inlined call and the
// start of the next, would make each microbatch wait for all. So what lies
// between two copied nodes that way, and changes nothing, is copied too.
absl::Status CopyWaitsToo(const Graph& graph, std::vector<bool>& is_copied) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                          TopologicalOrder(graph));
  std::vector<bool> leads_to_copy(graph.size());
  for (auto next = order.rbegin(); next != order.rend(); ++next) {
    const Node& node = **next;
    if (is_copied[node.id] || (leads_to_copy[node.id] && CanRepeat(node)))
      ForEachSource(
          node, [&](const Node* source) { leads_to_copy[source->id] = true; });
  }
  std::vector<bool> waits(graph.size());
  for (const Node* node : order) {
    if (is_copied[node->id] || !leads_to_copy[node->id] || !CanRepeat(*node))
      continue;
    is_copied[node->id] = waits[node->id] =
        std::ranges::any_of(
            node->control_inputs,
            [&](const Node* source) { return is_copied[source->id]; }) ||
        std::ranges::any_of(
            node->inputs, [&](Output input) { return waits[input.node->id]; });
  }
  // A node that takes one copy's value must still come after all that it did.
  for (Node* node : order) {
    for (const Output& input : node->inputs) {
      if (!is_copied[node->id] && waits[input.node->id] &&
          node->role != NodeRole::kMerge)
        node->AddControlInput(input.node);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status UnrollMicrobatches(Graph& graph, int microbatches,
                                bool other_replicas) {
  TROUPE_ASSIGN_OR_RETURN(std::vector<bool> is_copied, NodesOfShares(graph));
  TROUPE_RETURN_IF_ERROR(CopyWaitsToo(graph, is_copied));
  if (std::ranges::count(is_copied, true) * microbatches > kMostUnrolledNodes)
    return ResourceExhausted("with ", microbatches,
                             " microbatches the step would have more than ",
                             kMostUnrolledNodes, " nodes; use fewer");
  const std::vector<Node*> roots = FinalNodes(graph);
  std::vector<std::vector<Node*>> copies;
  for (int index = 0; index < microbatches; ++index) {
    TROUPE_ASSIGN_OR_RETURN(
        copies.emplace_back(),
        CopyNodes(graph, is_copied, absl::StrCat(kMicrobatchScope, index, "/"),
                  [](const Node& node) { return node.device; }));
    for (Node* copy : copies.back()) {
      if (Directs(*copy, Directive::kShare) ||
          Directs(*copy, Directive::kReadBatch) ||
          copy->attrs.Bool(kOwnDrawsAttr))
        copy->attrs.Set(kMicrobatchAttr, AttrValue::Int(index));
    }
  }
  for (int id = 0; id < std::ssize(is_copied); ++id) {
    if (IsExchange(*graph.node(id)))
      TROUPE_RETURN_IF_ERROR(
          Accumulate(graph, *graph.node(id), copies, other_replicas));
  }
  ReplaceByCopies(graph, is_copied, copies, roots);
  return absl::OkStatus();
}

int MicrobatchOf(const Node& node) {
  const size_t found = node.name.find(kMicrobatchScope.data());
  if (found == std::string::npos) return kNoMicrobatch;
  const absl::string_view rest =
      absl::string_view(node.name).substr(found + kMicrobatchScope.size());
  int index = 0;
  return absl::SimpleAtoi(rest.substr(0, rest.find('/')), &index) && index >= 0
             ? index
             : kNoMicrobatch;
}

std::vector<bool> AwaitedByMicrobatches(const Graph& graph) {
  std::vector<Node*> nodes;
  for (const auto& node : graph.nodes()) {
    if (MicrobatchOf(*node) != kNoMicrobatch) nodes.push_back(node.get());
  }
  return ReachableFrom(graph, nodes);
}

}  // namespace troupe
