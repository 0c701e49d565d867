#ifndef TROUPE_PARTITION_DISTRIBUTE_REPLICATE_AVERAGE_STEPS_H_
#define TROUPE_PARTITION_DISTRIBUTE_REPLICATE_AVERAGE_STEPS_H_

#include <vector>

#include "partition/rewrite/nested_functions.h"

namespace troupe {

// For a graph that takes a fixed number of rows, and is given that many on each
// replica. No one-machine step takes them all, so there is none to divide.
// Instead each replica runs the step as it is, and what it would put in a
// variable or give as an output is averaged: at the gradients' marks if there
// are any, and else where it is written. Counts are summed.
absl::Status AverageSteps(Graph& graph, const NestedFunctions& functions,
                          const std::vector<Node*>& batch);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_REPLICATE_AVERAGE_STEPS_H_
