#ifndef TROUPE_PARTITION_DISTRIBUTE_REPLICATE_DIVIDE_BATCH_H_
#define TROUPE_PARTITION_DISTRIBUTE_REPLICATE_DIVIDE_BATCH_H_

#include <vector>

#include "partition/distribute/shard/sharding.h"
#include "partition/rewrite/nested_functions.h"

namespace troupe {

// Rewrites the one-machine step as the step of any one replica, as FollowBatch
// has divided it. The bodies that work on shares are added to `functions`.
absl::Status DivideBatch(Graph& graph, NestedFunctions& functions,
                         const std::vector<Node*>& batch,
                         const GraphDivision& division);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_REPLICATE_DIVIDE_BATCH_H_
