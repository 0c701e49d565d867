// Rewrites a step for the variables that runtime/graph/shards.h says are
// divided.
//
// As for a batch, the division is followed through the graph, by the same
// rules. A look-up or a sparse update moves only the rows that it names.
// Gradients and initial values of a divided variable's shape are made in shards
// from the start. What has no rule gets the whole tensor, so a missing rule
// never changes a result.
#ifndef TROUPE_PARTITION_DISTRIBUTE_REPLICATE_DIVIDE_VARIABLES_H_
#define TROUPE_PARTITION_DISTRIBUTE_REPLICATE_DIVIDE_VARIABLES_H_

#include "partition/place/device_name.h"
#include "runtime/graph/graph.h"

namespace troupe {

// Whether any of the graph's variables is divided in that way.
bool HasDividedVariables(const Graph& graph, bool among_replicas);

// Puts each shard, and the work on it, on its own device. It fails if a node
// needs a whole tensor that its device could not hold.
absl::Status DivideAmongStages(Graph& graph, const DeviceSet& devices);

// Gives the step of any one replica, which has its own shard of each variable.
absl::Status DivideAmongReplicas(Graph& graph, const DeviceSet& devices);

// Whether the node can take a divided variable, or its handle, at that input.
bool CanUseDividedVariable(const Node& node, int input);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_REPLICATE_DIVIDE_VARIABLES_H_
