// A served model's weights are variables, which may change between runs but
// seldom do. What is derived from them alone is worth keeping until they do.
#ifndef TROUPE_PARTITION_OPTIMIZE_STABLE_VALUES_H_
#define TROUPE_PARTITION_OPTIMIZE_STABLE_VALUES_H_

#include <vector>

#include "runtime/graph/graph.h"

namespace troupe {

enum class Stability : uint8_t {
  kChanging,
  kStable,  // From large constants, and variables that it only reads.
  kConstant,
};

// The node that holds the resource variable whose whole value `node` reads, if
// that is its input; otherwise null.
const Node* VariableReadBy(const Node& node);

// By node id.
absl::StatusOr<std::vector<Stability>> StabilityOf(const Graph& graph);

// Sets the attributes of runtime/graph/plan_attrs.h that let the executor keep
// stable values, and kernels keep what they make of them.
absl::Status MarkStableValues(Graph& graph);

}  // namespace troupe

#endif  // TROUPE_PARTITION_OPTIMIZE_STABLE_VALUES_H_
