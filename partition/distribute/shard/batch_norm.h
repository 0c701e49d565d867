#ifndef TROUPE_PARTITION_DISTRIBUTE_SHARD_BATCH_NORM_H_
#define TROUPE_PARTITION_DISTRIBUTE_SHARD_BATCH_NORM_H_

#include "absl/container/flat_hash_set.h"
#include "runtime/graph/graph.h"

namespace troupe {

// The nodes that take the mean and variance of a plain batch
// norm. Those are the two that tf.nn.moments makes, where the variance is both
// divided by and kept in a variable. A synchronised batch norm takes sums.
absl::flat_hash_set<const Node*> BatchNormStatistics(const Graph& graph);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_SHARD_BATCH_NORM_H_
