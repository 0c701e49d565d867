#include "partition/distribute/replicate/exchanges.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "partition/distribute/cut/collectives.h"
#include "partition/distribute/replicate/microbatches.h"
#include "partition/distribute/replicate/share_builder.h"
#include "runtime/core/share.h"
#include "runtime/graph/shapes/shape_inference.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

// Smaller sums are packed together until they reach this size. Larger ones
// travel as they are, which saves a copy.
constexpr int64_t kBucketBytes = int64_t{256} << 10;

// Each replica sends each other one just that one's rows of its term.
std::vector<Output> ReduceScatter(NodeBuilder& build, const Attributes& attrs,
                                  const std::vector<std::string>& devices,
                                  const std::vector<Output>& terms) {
  const auto replicas = std::ssize(devices);
  Attributes cut;
  cut.Set("axis", *attrs.Find("axis"));
  cut.Set("groups", AttrValue::Int(1));
  std::vector<Output> sums;
  for (int to = 0; to < replicas; ++to) {
    const Tensor share = Share::Of(attrs.Int("rows"), to, replicas).ToTensor();
    std::vector<Output> parts;
    for (int from = 0; from < replicas; ++from) {
      parts.push_back(build.Value(
          {.op = "_TakeRows",
           .inputs = {terms[from],
                      build.Constant(share, {terms[from].node}, devices[from])},
           .attrs = cut,
           .device = devices[from]}));
    }
    sums.push_back(CombineInOrder(build, Arithmetic::kAdd, parts, devices[to]));
  }
  return sums;
}

// What each replica gets, of the one value that each has.
std::vector<Output> Combine(NodeBuilder& build, const Exchange& exchange,
                            const std::vector<std::string>& devices,
                            const std::vector<Output>& values) {
  const Node& first = *exchange.nodes[0];
  if (Directs(first, Directive::kAllReduce))
    return AllReduce(build, devices, values, exchange.bytes, CombinerOf(first));
  if (Directs(first, Directive::kReduceScatter))
    return ReduceScatter(build, first.attrs, devices, values);
  std::vector<Output> joined;
  joined.reserve(devices.size());
  for (const std::string& device : devices)
    joined.push_back(build.Value({.op = "_JoinRows",
                                  .inputs = values,
                                  .attrs = first.attrs,
                                  .device = device}));
  return joined;
}

}  // namespace

absl::StatusOr<std::vector<Exchange>> PlanExchanges(const Graph& graph) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                          TopologicalOrder(graph));
  ShapeInference shapes(graph, {.trust_hints = true});
  shapes.Update().IgnoreError();
  // A sum that microbatches wait for must not travel with one that waits for
  // them.
  const std::vector<bool> is_awaited = AwaitedByMicrobatches(graph);
  // A node's round counts the exchanges that it waits for, one after another.
  std::vector<int> rounds(graph.size());
  std::vector<bool> may_be_dead(graph.size());
  std::vector<Exchange> exchanges;
  std::map<std::tuple<int, bool, DType, std::string>, size_t> open;
  for (Node* node : order) {
    int& round = rounds[node->id];
    may_be_dead[node->id] = node->role == NodeRole::kSwitch;
    ForEachSource(*node, [&](const Node* source) {
      round = std::max(round, rounds[source->id]);
      if (may_be_dead[source->id]) may_be_dead[node->id] = true;
    });
    if (!IsExchange(*node)) continue;
    ++round;
    const DType dtype = node->output_types[0].dtype;
    const int64_t bytes = EstimateBytes(dtype, shapes.ShapeOf({node, 0}));
    size_t index = exchanges.size();
    if (CombinerOf(*node) == Arithmetic::kAdd && !may_be_dead[node->id] &&
        bytes < kBucketBytes) {
      size_t& last =
          open.try_emplace({round, is_awaited[node->id], dtype, node->device},
                           index)
              .first->second;
      if (last < index && exchanges[last].bytes >= kBucketBytes) last = index;
      index = last;
    }
    if (index == exchanges.size()) exchanges.emplace_back();
    exchanges[index].nodes.push_back(node);
    exchanges[index].bytes += bytes;
  }
  return exchanges;
}

absl::Status Connect(Graph& graph, const Exchange& exchange,
                     const std::vector<std::vector<Node*>>& copies,
                     const std::string& name) {
  NodeBuilder build(graph, name);
  const bool is_packed = exchange.nodes.size() > 1;
  std::vector<std::string> devices;
  std::vector<std::vector<Output>> parts(copies.size());
  std::vector<Output> values;
  for (size_t replica = 0; replica < copies.size(); ++replica) {
    devices.push_back(copies[replica][exchange.nodes[0]->id]->device);
    for (const Node* node : exchange.nodes)
      parts[replica].push_back(copies[replica][node->id]->inputs[0]);
    values.push_back(build.Value({.name = absl::StrCat("of_replica_", replica),
                                  .op = is_packed ? "_PackBucket" : "Identity",
                                  .inputs = parts[replica],
                                  .device = devices[replica]}));
  }
  const std::vector<Output> results = Combine(build, exchange, devices, values);
  for (size_t replica = 0; replica < copies.size(); ++replica) {
    Output next = results[replica];
    if (is_packed) {
      parts[replica].insert(parts[replica].begin(), next);
      next = build.Value({.op = "_UnpackBucket",
                          .inputs = parts[replica],
                          .device = devices[replica]});
    }
    TROUPE_RETURN_IF_ERROR(build.status());
    for (const Node* node : exchange.nodes) {
      TROUPE_RETURN_IF_ERROR(
          graph.Replace(copies[replica][node->id], "Identity", {next}));
      ++next.index;
    }
  }
  return absl::OkStatus();
}

}  // namespace troupe
