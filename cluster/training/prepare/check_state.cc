#include "cluster/training/prepare/check_state.h"

#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "cluster/state/checkpoint_format.h"
#include "cluster/training/prepare/job.h"
#include "cluster/training/trained_model.h"
#include "partition/state/list_state.h"

namespace troupe {
namespace {

using ResourceKey = std::tuple<std::string, std::string, std::string>;

ResourceKey ResourceKeyOf(const pb::NodeDef& holder) {
  const auto text = [&](const char* name) {
    const auto found = holder.attr().find(name);
    return found != holder.attr().end() ? found->second.s() : "";
  };
  return {holder.device(), text("container"), text("shared_name")};
}

// Empty if nothing stands in the way.
std::string WhyNotSaved(const NamedState& state, const pb::Job& job,
                        const Model& model) {
  const bool has_output = !job.output().empty();
  const bool adds_saver = has_output && !HasOwnSaver(model);
  // A saver's nodes cannot reach into a function.
  if (has_output && state.item.origin() == pb::StateItem::BODY)
    return "only the function '" + state.item.function() + "' names it";
  if (!adds_saver && !job.has_checkpoint()) return "";
  if (!state.HasStorableTypes())
    return absl::StrCat("it holds ", DTypeName(state.parts.back().dtype),
                        " values");
  if (adds_saver && state.item.origin() == pb::StateItem::CALL)
    return "only a function names it";
  return state.item.obstacle();
}

}  // namespace

absl::Status CheckStateCanBeSaved(const pb::Job& job, const Model& model,
                                  const SessionGraph& session,
                                  CallableGraph step) {
  const bool saves = !job.output().empty() || job.has_checkpoint();
  const bool restores =
      job.has_checkpoint() || job.has_validation() || job.min_replicas() > 0;
  if (!saves && !restores) return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(const std::vector<pb::NodeDef> holders,
                          ListState(std::move(step)));
  std::set<ResourceKey> used;
  for (const pb::NodeDef& holder : holders) {
    used.insert(ResourceKeyOf(holder));
    if (restores && holder.attr().contains("component_types"))
      return BlameField(
          "model",
          Unimplemented("the queue '", holder.name(),
                        "' cannot be saved and put back; keep its contents in "
                        "a variable, or train with no checkpoint, validation "
                        "or min_replicas"));
  }
  if (!saves) return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(const pb::StateList list, ListState(session, {}));
  for (const NamedState& state : NameState(list)) {
    const std::string reason = WhyNotSaved(state, job, model);
    if (reason.empty() || !used.contains(ResourceKeyOf(state.item.holder())))
      continue;
    return BlameField(
        "model",
        Unimplemented("the state of the node '", state.item.holder().name(),
                      "' cannot be saved, as ", reason,
                      "; keep it in a variable of numbers or strings that is "
                      "made outside any function, or train with no checkpoint "
                      "and no output"));
  }
  return absl::OkStatus();
}

}  // namespace troupe
