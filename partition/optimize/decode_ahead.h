#ifndef TROUPE_PARTITION_OPTIMIZE_DECODE_AHEAD_H_
#define TROUPE_PARTITION_OPTIMIZE_DECODE_AHEAD_H_

#include "partition/rewrite/nested_functions.h"

namespace troupe {

// In a job's step, replaces the nodes that read a device's batch, and those
// that decode its strings, with one `_DecodeBatch` node, which works ahead of
// the steps. Only what depends on nothing but the batch is moved, so results
// and checkpoints stay the same.
absl::Status DecodeAhead(Graph& graph, NestedFunctions& functions);

}  // namespace troupe

#endif  // TROUPE_PARTITION_OPTIMIZE_DECODE_AHEAD_H_
