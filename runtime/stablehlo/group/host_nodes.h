#ifndef TROUPE_RUNTIME_STABLEHLO_GROUP_HOST_NODES_H_
#define TROUPE_RUNTIME_STABLEHLO_GROUP_HOST_NODES_H_

#include <optional>
#include <string>
#include <vector>

#include "runtime/stablehlo/group/group.h"

namespace troupe::hlo {

// By node id: why the node stays on the host, or nothing if it need not. The
// reason is empty for a node that computes nothing.
using HostReasons = std::vector<std::optional<std::string>>;

absl::StatusOr<HostReasons> FindHostNodes(const Graph& graph,
                                          const GroupOptions& options);

// A list cannot enter or leave a module. This leaves on the host each node that
// passes one to or from another group, by `group_of`, and all that share a list
// with the host. It says whether there were any.
bool KeepListsWhole(const Graph& graph, const std::vector<int>& group_of,
                    HostReasons& reasons);

}  // namespace troupe::hlo

#endif  // TROUPE_RUNTIME_STABLEHLO_GROUP_HOST_NODES_H_
