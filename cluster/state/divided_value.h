// Files hold a divided variable whole. These convert between the two, a piece
// at a time.
#ifndef TROUPE_CLUSTER_STATE_DIVIDED_VALUE_H_
#define TROUPE_CLUSTER_STATE_DIVIDED_VALUE_H_

#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "proto/graph.pb.h"
#include "runtime/graph/shards.h"
#include "runtime/io/tensor_source.h"

namespace troupe {

std::optional<Shards> ShardsOf(const pb::NodeDef& holder);

// The holder of the whole, on the same device.
pb::NodeDef UndividedHolder(pb::NodeDef holder);
pb::NodeDef HolderOfShard(const pb::NodeDef& holder, const Shards& shards,
                          int shard);

// `parts` has a value of the right shape for each shard.
TensorSource JoinShards(const Shards& shards, std::vector<TensorSource> parts);

// Reads `whole` once, and gives each shard its elements in order, with the
// place at which each piece begins in the shard.
absl::Status ForEachPieceOfShards(
    const Shards& shards, const TensorSource& whole,
    absl::FunctionRef<absl::Status(int shard, int64_t begin,
                                   const Tensor& piece)>
        use);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_STATE_DIVIDED_VALUE_H_
