#ifndef TROUPE_PARTITION_OPTIMIZE_SIMPLIFY_H_
#define TROUPE_PARTITION_OPTIMIZE_SIMPLIFY_H_

#include "runtime/device/kernel_registry.h"
#include "runtime/graph/graph.h"

namespace troupe {

// One sweep that points consumers past identities, at constants in place of
// what can be computed now, from values or from shapes, and at the first of
// equal nodes. What is left unused stays, for the caller to drop.
absl::Status Simplify(Graph& graph, const KernelRegistry& kernels);

}  // namespace troupe

#endif  // TROUPE_PARTITION_OPTIMIZE_SIMPLIFY_H_
