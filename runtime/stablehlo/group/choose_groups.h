#ifndef TROUPE_RUNTIME_STABLEHLO_GROUP_CHOOSE_GROUPS_H_
#define TROUPE_RUNTIME_STABLEHLO_GROUP_CHOOSE_GROUPS_H_

#include <vector>

#include "runtime/graph/frames.h"
#include "runtime/stablehlo/group/host_nodes.h"

namespace troupe::hlo {

inline constexpr int kNoGroup = -1;

// Each group that uses such a node has a copy of it.
inline bool IsFreeConstant(const Node& node) {
  return node.role == NodeRole::kConst && node.control_inputs.empty();
}

// For each node, by id, the number of its group, or kNoGroup. Numbers may have
// gaps, and a group has a lower one than those that it needs.
absl::StatusOr<std::vector<int>> ChooseGroups(const Graph& graph,
                                              const Frames& frames,
                                              const HostReasons& reasons,
                                              bool is_partial);

}  // namespace troupe::hlo

#endif  // TROUPE_RUNTIME_STABLEHLO_GROUP_CHOOSE_GROUPS_H_
