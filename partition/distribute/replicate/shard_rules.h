// How one node of a step comes to work on shards. Each function rewrites the
// node that the builder serves, or says that it cannot and changes nothing.
#ifndef TROUPE_PARTITION_DISTRIBUTE_REPLICATE_SHARD_RULES_H_
#define TROUPE_PARTITION_DISTRIBUTE_REPLICATE_SHARD_RULES_H_

#include "partition/distribute/replicate/shard_builder.h"

namespace troupe {

// For a node that has a divided input.
bool FollowShards(Node& node, ShardBuilder& build);

// For one that has none, and whose output has the shape of a variable that is
// so `parted`.
bool MakeInShards(Graph& graph, Node& node, Parted parted, bool among_replicas,
                  ShardBuilder& build);

// Any node can be given whole tensors, and one that only reads a variable a
// whole copy of that. Another use of a divided variable fails the builder.
void GiveWholeInputs(Node& node, ShardBuilder& build);

// Marks a node as one of those that each shard runs on its own device.
void WorkOnShards(Node& node, ShardBuilder& build);

// Whether FollowShards can divide this write to a variable.
bool CanWriteShards(const Node& node);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_REPLICATE_SHARD_RULES_H_
