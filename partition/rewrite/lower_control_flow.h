// If, Case and While run as nested routines on one device. One that spans
// devices is rewritten as Switch and Merge around plain calls, which can be
// inlined and cut like anything else.
#ifndef TROUPE_PARTITION_REWRITE_LOWER_CONTROL_FLOW_H_
#define TROUPE_PARTITION_REWRITE_LOWER_CONTROL_FLOW_H_

#include "partition/place/device_name.h"
#include "partition/rewrite/calls.h"

namespace troupe {

// Whether the node, its functions and its variables ask for more than one
// device, or `is_too_large` for one. A recursive function cannot be opened up,
// and never does.
bool SpansDevices(const Graph& graph, const Node& node,
                  const DeviceSet& devices, bool is_too_large);

// Adds the nodes that do the work of `node`, which is left as it is.
absl::StatusOr<Expansion> LowerControlFlow(Graph& graph, const Node& node);

}  // namespace troupe

#endif  // TROUPE_PARTITION_REWRITE_LOWER_CONTROL_FLOW_H_
