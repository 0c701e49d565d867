#ifndef TROUPE_PARTITION_OPTIMIZE_FUSE_BLOCKS_H_
#define TROUPE_PARTITION_OPTIMIZE_FUSE_BLOCKS_H_

#include "runtime/graph/graph.h"

namespace troupe {

// Joins the convolutions that FuseProducts has made where they would otherwise
// pass large images through memory, as in a mobile network's blocks. A
// depthwise one takes in the pointwise one that expands its input, and the mean
// of its result. A pointwise one takes in a gate, which scales each image's
// channels. What is left unused stays, for the caller to drop.
absl::Status FuseBlocks(Graph& graph);

}  // namespace troupe

#endif  // TROUPE_PARTITION_OPTIMIZE_FUSE_BLOCKS_H_
