#include "cluster/state/constants.h"

#include <set>
#include <string>
#include <utility>

#include "runtime/graph/state_kind.h"

namespace troupe {
namespace {

// Null unless the node holds a large constant.
const std::string* KeyOfConstant(const pb::NodeDef& holder) {
  const auto key = holder.attr().find("shared_name");
  return StateKindOf(holder.op()) == StateKind::kConstant &&
                 key != holder.attr().end()
             ? &key->second.s()
             : nullptr;
}

}  // namespace

absl::Status ExtendWithConstants(pb::GraphDef graph,
                                 const LargeConstants& constants,
                                 ClientSession& session, bool must_fit) {
  TROUPE_RETURN_IF_ERROR(
      session.Extend(std::move(graph), must_fit || !constants.empty()));
  if (constants.empty()) return absl::OkStatus();
  const StateStore store(session);
  TROUPE_ASSIGN_OR_RETURN(const pb::StateList list, store.List());
  std::vector<StateStore::Assignment> assignments;
  for (const pb::StateItem& item : list.item()) {
    const std::string* key = KeyOfConstant(item.holder());
    if (key != nullptr && constants.contains(*key))
      assignments.push_back({item.holder(), {constants.at(*key)}});
  }
  return store.Write(assignments);
}

absl::StatusOr<LargeConstants> CaptureConstants(
    const StateStore& store, const std::vector<pb::NodeDef>& holders) {
  std::vector<pb::NodeDef> wanted;
  std::set<std::string> keys;
  for (const pb::NodeDef& holder : holders) {
    const std::string* key = KeyOfConstant(holder);
    if (key != nullptr && keys.insert(*key).second) wanted.push_back(holder);
  }
  TROUPE_ASSIGN_OR_RETURN(const CapturedState captured, store.Capture(wanted));
  LargeConstants constants;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!captured.values[i].empty())
      constants[*KeyOfConstant(wanted[i])] = captured.values[i][0];
  }
  return constants;
}

}  // namespace troupe
