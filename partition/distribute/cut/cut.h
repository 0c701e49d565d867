#ifndef TROUPE_PARTITION_DISTRIBUTE_CUT_CUT_H_
#define TROUPE_PARTITION_DISTRIBUTE_CUT_CUT_H_

#include "partition/place/device_name.h"
#include "runtime/graph/graph.h"

namespace troupe {

// Replaces every edge between devices by a `_Send` and a `_Recv`: one pair for
// each tensor and destination. The control edges from one device into a node
// cross together, as a token that is dead if any of their sources is.
//
// Afterwards no edge joins two devices. The ends of a pair share `tensor_name`
// and `recv_device`.
absl::Status CutAtDevices(Graph& graph, const DeviceSet& devices);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_CUT_CUT_H_
