#ifndef TROUPE_PARTITION_DISTRIBUTE_SHARD_FOLLOW_BODIES_H_
#define TROUPE_PARTITION_DISTRIBUTE_SHARD_FOLLOW_BODIES_H_

#include <optional>
#include <vector>

#include "partition/distribute/shard/graph_follower.h"

namespace troupe {

// The division of an If, Case or While, which lies within `depth` bodies, if
// its own bodies can work on shares without any exchange. `whole` is its
// division otherwise.
std::optional<Division> FollowBodies(
    const Node& node, const std::vector<const ShardedTensor*>& inputs,
    Division whole, const FollowerSettings& settings, int depth);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_SHARD_FOLLOW_BODIES_H_
