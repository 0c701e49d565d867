#ifndef TROUPE_PARTITION_DISTRIBUTE_STAGE_OPEN_NODES_H_
#define TROUPE_PARTITION_DISTRIBUTE_STAGE_OPEN_NODES_H_

#include "partition/distribute/stage/split.h"
#include "partition/rewrite/inline_calls.h"

namespace troupe {

// Chooses the nodes that cannot stay whole. An If, Case or While cannot if its
// variables fit no device. In a split graph, nor can an IdentityN, or a
// conditional within an optimizer that takes more than one stage's part of the
// variables. The graph must outlive the result.
ShouldOpen OpenWhatCannotFit(const Graph& graph, const DeviceSet& devices,
                             const Splitting& splitting);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_STAGE_OPEN_NODES_H_
