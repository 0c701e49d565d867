#ifndef TROUPE_PARTITION_OPTIMIZE_FUSE_GRADIENTS_H_
#define TROUPE_PARTITION_OPTIMIZE_FUSE_GRADIENTS_H_

#include "runtime/graph/graph.h"

namespace troupe {

// On an addition whose operands are sure to have the same shape.
inline constexpr char kSameShapesAttr[] = "_same_shapes";

// Spares a backward pass some sweeps over large tensors:
// - A ReLU's or a bias's gradient that follows max pooling's is taken before
//   it, on the pooled tensor.
// - A matrix product that plain gradient descent subtracts from a variable is
//   computed straight into that variable.
// - An embedding's gradient that is added to earlier microbatches' goes
//   straight into the rows that it names.
// Leaves the nodes that it makes unused in the graph.
absl::Status FuseGradients(Graph& graph);

}  // namespace troupe

#endif  // TROUPE_PARTITION_OPTIMIZE_FUSE_GRADIENTS_H_
