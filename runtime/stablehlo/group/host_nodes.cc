#include "runtime/stablehlo/group/host_nodes.h"

#include "runtime/graph/traversal.h"

namespace troupe::hlo {
namespace {

bool ComputesNothing(const Node& node) {
  const OpTraits& traits = node.traits();
  return (node.role != NodeRole::kOrdinary && node.role != NodeRole::kConst) ||
         traits.holds != Holds::kNothing || traits.large_constant ||
         traits.loop_condition || traits.directs == Directive::kCountSteps;
}

// The node behind a reference, through the ops that pass references on.
const Node* HolderOf(Output reference) {
  while (!reference.node->inputs.empty() &&
         reference.node->input_types[0].is_ref)
    reference = reference.node->inputs[0];
  return reference.node;
}

// A read of a reference variable shares its memory, and so sees later writes. A
// module's reads do not. This marks the variables for which that could show,
// because a read is used after a write, or is still held when the step ends.
absl::StatusOr<std::vector<bool>> WatchedReferences(const Graph& graph) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                          TopologicalOrder(graph));
  std::vector<bool> is_written(graph.size());
  std::vector<bool> is_used_late(graph.size());
  std::vector<bool> follows_write(graph.size());
  std::vector<const Node*> shares_with(graph.size());
  for (const Node* node : order) {
    ForEachSource(*node, [&](const Node* source) {
      if (follows_write[source->id] ||
          (source->traits().reads == Reads::kNothing &&
           !source->inputs.empty() && source->input_types[0].is_ref))
        follows_write[node->id] = true;
    });
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const Node* source = node->inputs[i].node;
      if (node->input_types[i].is_ref) {
        const Node* holder = HolderOf(node->inputs[i]);
        if (node->traits().reads == Reads::kNothing)
          is_written[holder->id] = true;
        if (node->traits().reads == Reads::kValue)
          shares_with[node->id] = holder;
      } else if (const Node* holder = shares_with[source->id]) {
        if (node->traits().forwards || node->traits().reshapes)
          shares_with[node->id] = holder;
        if (follows_write[node->id] || node->role != NodeRole::kOrdinary)
          is_used_late[holder->id] = true;
      }
    }
  }
  for (int id = 0; id < graph.size(); ++id)
    is_written[id] = is_written[id] && is_used_late[id];
  return is_written;
}

}  // namespace

absl::StatusOr<HostReasons> FindHostNodes(const Graph& graph,
                                          const GroupOptions& options) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<bool> is_watched,
                          WatchedReferences(graph));
  HostReasons reasons(graph.size());
  for (const auto& node : graph.nodes()) {
    std::optional<std::string>& reason = reasons[node->id];
    if (ComputesNothing(*node)) {
      reason = "";
    } else if (node->traits().directs == Directive::kReadBatch) {
      reason = "it reads the job's files";
    } else if (const auto refusal = options.refusals.find(node->name);
               refusal != options.refusals.end()) {
      reason = refusal->second;
    } else if (std::string why = WhyUntranslatable(*node, *options.functions);
               !why.empty()) {
      reason = std::move(why);
    }
    for (size_t i = 0; !reason && i < node->inputs.size(); ++i) {
      if (node->input_types[i].is_ref &&
          is_watched[HolderOf(node->inputs[i])->id])
        reason = "a read of its reference variable may see a later write";
    }
  }
  KeepListsWhole(graph, std::vector<int>(graph.size()), reasons);
  return reasons;
}

bool KeepListsWhole(const Graph& graph, const std::vector<int>& group_of,
                    HostReasons& reasons) {
  std::vector<std::vector<int>> sharers(graph.size());
  std::vector<int> pending;
  for (const auto& node : graph.nodes()) {
    if (reasons[node->id]) pending.push_back(node->id);
    for (const Output& input : node->inputs) {
      if (input.type().dtype != DType::kVariant) continue;
      sharers[node->id].push_back(input.node->id);
      sharers[input.node->id].push_back(node->id);
      if (group_of[node->id] != group_of[input.node->id])
        pending.push_back(node->id);
    }
  }
  bool found = false;
  while (!pending.empty()) {
    const int id = pending.back();
    pending.pop_back();
    for (const int sharer : sharers[id]) {
      if (reasons[sharer]) continue;
      reasons[sharer] = "it shares a list or an optional with the host";
      pending.push_back(sharer);
      found = true;
    }
  }
  return found;
}

}  // namespace troupe::hlo
