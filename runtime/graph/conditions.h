#ifndef TROUPE_RUNTIME_GRAPH_CONDITIONS_H_
#define TROUPE_RUNTIME_GRAPH_CONDITIONS_H_

#include <vector>

#include "runtime/graph/graph.h"
#include "runtime/graph/set_pool.h"

namespace troupe {

// For each node, by id, the set of what must hold for it to be live, such as
// that a Switch takes one side. Nodes of one frame that have the same set are
// dead together, and a node with the empty set never is.
absl::StatusOr<std::vector<int>> ConditionsOf(const Graph& graph,
                                              SetPool& pool);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_CONDITIONS_H_
