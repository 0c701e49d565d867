// Follows the division of a batch through a step, and decides how each node
// runs on the replicas. It changes nothing.
#ifndef TROUPE_PARTITION_DISTRIBUTE_SHARD_FOLLOW_BATCH_H_
#define TROUPE_PARTITION_DISTRIBUTE_SHARD_FOLLOW_BATCH_H_

#include <string>
#include <vector>

#include "partition/distribute/shard/sharding.h"
#include "partition/rewrite/nested_functions.h"
#include "runtime/device/kernel_registry.h"

namespace troupe {

struct BatchDivision {
  GraphDivision graph;
  // The nodes that cannot work on a share, and hold up those that can.
  std::vector<const Node*> undivided;
};

// `batch` are the `_ReadBatch` or fed nodes whose first axis is divided.
// `kernels` work out the small integer tensors that steer other nodes.
//
// A reduction over the batch becomes one over the replicas too, except for the
// statistics of plain batch norm, which each share takes for itself. The bodies
// of an If, Case or While exchange nothing, so one that would have to is left
// whole, as is a loop of Enter and Exit nodes. If `shares_take_turns` on one
// device, so is one whose bodies change any state, which they would do for
// each.
absl::StatusOr<BatchDivision> FollowBatch(const Graph& graph,
                                          const NestedFunctions& functions,
                                          const std::vector<Node*>& batch,
                                          const KernelRegistry& kernels,
                                          bool shares_take_turns);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_SHARD_FOLLOW_BATCH_H_
