// A microbatch is a share of the batch, like a replica's, that takes its turn
// on the same devices as the others.
#ifndef TROUPE_PARTITION_DISTRIBUTE_REPLICATE_MICROBATCHES_H_
#define TROUPE_PARTITION_DISTRIBUTE_REPLICATE_MICROBATCHES_H_

#include <vector>

#include "runtime/graph/graph.h"

namespace troupe {

// On the nodes that must be told which rows are theirs: the microbatch's index.
inline constexpr char kMicrobatchAttr[] = "_microbatch";

// Copies what a divided step does for its share, once for each microbatch. What
// the shares would exchange is accumulated. The exchanges stay if there are
// `other_replicas`, and the rest of the step is done once.
absl::Status UnrollMicrobatches(Graph& graph, int microbatches,
                                bool other_replicas);

inline constexpr int kNoMicrobatch = -1;

// The index of the copy that the node is in, or was made of; or kNoMicrobatch.
int MicrobatchOf(const Node& node);

// Marks, by id, the nodes of microbatches and all that those wait for.
std::vector<bool> AwaitedByMicrobatches(const Graph& graph);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_REPLICATE_MICROBATCHES_H_
