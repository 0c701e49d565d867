#include "cluster/training/prepare/job_holders.h"

#include <set>
#include <string>
#include <utility>

#include "cluster/training/prepare/job.h"
#include "cluster/training/trained_model.h"
#include "runtime/graph/codec/export.h"
#include "runtime/graph/codec/node_bytes.h"
#include "runtime/graph/function_body.h"

namespace troupe {
namespace {

absl::Status CannotSave(const StateHolder& holder, const std::string& reason) {
  return BlameField(
      "model",
      Unimplemented(
          "the state of the node '", holder.node, "' cannot be saved, as ",
          reason,
          "; keep it in a variable of numbers or strings that is made outside "
          "any function, or train with no checkpoint and no output"));
}

// Refuses a variable or table that only the body of an If, Case or While names,
// since no node outside the body can reach it.
absl::Status CheckBodies(const Graph& graph, const Attributes& attrs,
                         const std::set<std::string>& reachable,
                         std::set<std::string>& seen) {
  for (const auto& [name, value] : attrs.entries()) {
    for (const FunctionRef& function : value.functions) {
      if (!seen.insert(function.name).second) continue;
      TROUPE_ASSIGN_OR_RETURN(const FunctionBody body,
                              InstantiateFunction(graph, function));
      for (const StateHolder& holder :
           StateHolder::AllIn(ExportNodes(body.graph))) {
        if (!reachable.contains(holder.resource))
          return CannotSave(
              holder, "only the function '" + function.name + "' names it");
      }
      for (const auto& node : body.graph.nodes())
        TROUPE_RETURN_IF_ERROR(
            CheckBodies(graph, node->attrs, reachable, seen));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<StateHolder>> HoldersOf(const pb::Job& job,
                                                   const Model& model,
                                                   const Graph& step) {
  const bool adds_saver = !job.output().empty() && !HasOwnSaver(model);
  const bool saves = adds_saver || job.has_checkpoint();
  std::vector<StateHolder> holders;
  std::set<std::string> resources;
  for (StateHolder& holder : StateHolder::AllIn(model.meta_graph.graph_def())) {
    if (!holder.CanBeSaved()) continue;
    resources.insert(holder.resource);
    holders.push_back(std::move(holder));
  }
  TROUPE_RETURN_IF_ERROR(BlameField("model", ExportMeter().Add(step)));
  for (StateHolder& holder : StateHolder::AllIn(ExportNodes(step))) {
    if (!holder.CanBeSaved()) {
      if (saves)
        return CannotSave(
            holder,
            absl::StrCat("it holds ", DTypeName(holder.parts.back().dtype),
                         " values"));
    } else if (resources.insert(holder.resource).second) {
      if (adds_saver) return CannotSave(holder, "only a function names it");
      holders.push_back(std::move(holder));
    }
  }
  std::set<std::string> seen;
  for (const auto& node : step.nodes()) {
    if (saves)
      TROUPE_RETURN_IF_ERROR(CheckBodies(step, node->attrs, resources, seen));
  }
  return holders;
}

}  // namespace troupe
