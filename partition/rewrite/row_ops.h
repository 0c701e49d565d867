// For and MapDefun, which call a function once for each row of something. They
// become While loops, so no other pass need know of them.
#ifndef TROUPE_PARTITION_REWRITE_ROW_OPS_H_
#define TROUPE_PARTITION_REWRITE_ROW_OPS_H_

#include "partition/rewrite/calls.h"

namespace troupe {

bool CallsForEachRow(const Node& node);

// Adds the loop, and its two functions to the graph's library.
absl::StatusOr<Expansion> RewriteAsLoop(Graph& graph, const Node& node);

}  // namespace troupe

#endif  // TROUPE_PARTITION_REWRITE_ROW_OPS_H_
