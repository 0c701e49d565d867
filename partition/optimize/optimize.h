#ifndef TROUPE_PARTITION_OPTIMIZE_OPTIMIZE_H_
#define TROUPE_PARTITION_OPTIMIZE_OPTIMIZE_H_

#include "runtime/device/kernel_registry.h"
#include "runtime/graph/graph.h"

namespace troupe {

// Rewrites a pruned and placed graph, or a function's body, to give the same
// results with less work. Results may differ by rounding. Stateful nodes, and
// the hops between devices that the graph asks for, all stay. Without
// `may_copy_weights` it folds nothing into weights, which takes their room
// again.
absl::Status Optimize(Graph& graph, const KernelRegistry& kernels,
                      bool may_copy_weights = true);

}  // namespace troupe

#endif  // TROUPE_PARTITION_OPTIMIZE_OPTIMIZE_H_
