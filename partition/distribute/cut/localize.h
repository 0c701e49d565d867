#ifndef TROUPE_PARTITION_DISTRIBUTE_CUT_LOCALIZE_H_
#define TROUPE_PARTITION_DISTRIBUTE_CUT_LOCALIZE_H_

#include "runtime/graph/graph.h"

namespace troupe {

// Saves transfers by putting nodes that do no work where their consumers are,
// one copy on each such device: feeds, which so go straight to the devices that
// use them, constants, and the nodes that carry a value into a loop or around
// it.
absl::Status Localize(Graph& graph);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_CUT_LOCALIZE_H_
