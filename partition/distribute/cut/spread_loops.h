#ifndef TROUPE_PARTITION_DISTRIBUTE_CUT_SPREAD_LOOPS_H_
#define TROUPE_PARTITION_DISTRIBUTE_CUT_SPREAD_LOOPS_H_

#include "runtime/graph/graph.h"

namespace troupe {

// Keeps the devices of each loop in step. Each gets the loop's predicate and a
// NextIteration of its own, so that it runs as many iterations as the others.
// Each also tells the predicate's device when it starts an iteration, so that a
// fast sender is never more than one ahead of a slow receiver.
absl::Status SpreadLoops(Graph& graph);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_CUT_SPREAD_LOOPS_H_
