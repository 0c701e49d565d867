// What lets workers feed themselves and run many steps for one message.
#ifndef TROUPE_PARTITION_REWRITE_REPEAT_STEPS_H_
#define TROUPE_PARTITION_REWRITE_REPEAT_STEPS_H_

#include "runtime/graph/graph.h"
#include "runtime/graph/plan_attrs.h"

namespace troupe {

// For each `_Supply(tensor, value)` node, gives `value` to the consumers of
// `tensor`, as a feed would.
absl::Status SupplyTensors(Graph& graph);

// If a rewritten graph has a `_CountSteps` node, whose inputs are fed, puts all
// of the graph in a loop that runs once for each step from the first input to
// before the second. The fetches are those of the last step.
//
// A device starts a step when it has finished the one before, so variables
// change as in separate runs. Each counts for itself, and they wait for each
// other only at transfers.
absl::Status RepeatSteps(Graph& graph);

}  // namespace troupe

#endif  // TROUPE_PARTITION_REWRITE_REPEAT_STEPS_H_
