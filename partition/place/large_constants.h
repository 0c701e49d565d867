// A large constant is on the workers before any plan is made, so unlike another
// it cannot be copied to wherever a plan wants it. Instead each device that
// uses one when it is added to the session gets a copy then.
#ifndef TROUPE_PARTITION_PLACE_LARGE_CONSTANTS_H_
#define TROUPE_PARTITION_PLACE_LARGE_CONSTANTS_H_

#include <string>
#include <vector>

#include "runtime/graph/graph.h"

namespace troupe {

// Decides the devices of the large constants from `first_id` on, in a graph
// that is placed.
void PlaceLargeConstants(Graph& graph, int first_id);

// The devices that have the value of a large constant, its own first.
std::vector<std::string> DevicesOfConstant(const Node& constant);

// Has each node of a plan use the copy on its own device, if there is one.
absl::Status UseLocalConstants(Graph& graph);

}  // namespace troupe

#endif  // TROUPE_PARTITION_PLACE_LARGE_CONSTANTS_H_
