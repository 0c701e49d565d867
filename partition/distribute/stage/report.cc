#include "partition/distribute/stage/report.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_split.h"
#include "partition/distribute/shard/effects.h"
#include "partition/distribute/stage/function_contents.h"
#include "partition/distribute/stage/node_kinds.h"
#include "runtime/graph/tensor_name.h"

namespace troupe {
namespace {

bool IsLayer(const Node& node, const NodeKinds& kinds) {
  const bool looks_up =
      node.InputNamed("indices") && kinds.IsWeight(node.inputs[0]);
  return !kinds[&node].is_backward && !kinds[&node].is_fixed &&
         (node.traits().cost == OpCost::kProduct || IsWhile(node) || looks_up);
}

// The first scope of each name in which not all agree, or else its last part.
std::vector<std::string> DistinctScopes(const std::vector<const Node*>& nodes) {
  std::vector<std::vector<std::string>> paths;
  for (const Node* node : nodes) {
    std::vector<std::string>& path =
        paths.emplace_back(absl::StrSplit(node->name, '/'));
    if (path.size() > 1 && path[0].starts_with("shard_"))
      path.erase(path.begin());
  }
  const auto scope_at = [](const std::vector<std::string>& path, size_t depth) {
    return path[std::min(depth, path.size() - 1)];
  };
  size_t depth = 0;
  while (
      std::ranges::any_of(
          paths, [&](const auto& path) { return depth + 2 < path.size(); }) &&
      std::ranges::all_of(paths, [&](const auto& path) {
        return scope_at(path, depth) == scope_at(paths[0], depth);
      }))
    ++depth;
  std::vector<std::string> scopes;
  scopes.reserve(paths.size());
  for (const std::vector<std::string>& path : paths)
    scopes.push_back(scope_at(path, depth));
  return scopes;
}

}  // namespace

absl::StatusOr<PlanReport> PlanReport::Of(const Graph& graph,
                                          const NestedFunctions& functions,
                                          int64_t rows,
                                          const KernelRegistry& kernels) {
  TROUPE_ASSIGN_OR_RETURN(const Estimate estimate,
                          Estimate::Of(graph, rows, kernels, &functions));
  TROUPE_ASSIGN_OR_RETURN(const NodeKinds kinds,
                          NodeKinds::Of(graph, estimate));
  PlanReport report;
  std::set<std::pair<std::string, std::string>> states;
  std::vector<const Node*> layers;
  for (Node* node : kinds.order) {
    Part& part = report.parts[node->device];
    part.flops += estimate.flops(*node);
    if (node->role == NodeRole::kConst) part.bytes += estimate.bytes({node, 0});
    if (StateBytes(*node) > 0 &&
        states.emplace(StateKeyOf(*node).value_or(node->name), node->device)
            .second)
      part.bytes += StateBytes(*node);
    for (int index = 0; index < std::ssize(node->output_types); ++index)
      report.tensor_bytes[Output{node, index}.name()] =
          estimate.bytes({node, index});
    if (node->role == NodeRole::kRecv)
      report.tensor_bytes[TensorName::Parse(node->attrs.String("tensor_name"))
                              .ToString()] = estimate.bytes({node, 0});
    if (IsLayer(*node, kinds)) layers.push_back(node);
  }
  const std::vector<std::string> scopes = DistinctScopes(layers);
  std::set<std::pair<std::string, std::string>> listed;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (listed.emplace(layers[i]->device, scopes[i]).second)
      report.parts[layers[i]->device].layers.push_back(scopes[i]);
  }
  return report;
}

}  // namespace troupe
