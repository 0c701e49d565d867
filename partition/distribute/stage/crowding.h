// How a graph's variables and large constants compare with its devices' memory.
#ifndef TROUPE_PARTITION_DISTRIBUTE_STAGE_CROWDING_H_
#define TROUPE_PARTITION_DISTRIBUTE_STAGE_CROWDING_H_

#include <functional>
#include <limits>

#include "partition/place/device_name.h"
#include "runtime/graph/graph.h"

namespace troupe {

inline constexpr double kUnlimited = std::numeric_limits<double>::max();

// These three are in bytes.
double MemoryOf(const DeviceInfo& device);
double LeastMemory(const DeviceSet& devices);
// Nodes that name the same state count once.
double TotalStateBytes(const Graph& graph);

// Whether a graph may have more variables than some device has memory. If not,
// there is no need to ask ChooseStages whether it fits.
bool MayNotFit(const Graph& graph, const DeviceSet& devices);

// Of the devices of a placed graph, the greatest part of its memory that any
// needs for the holders that `counts` picks. Those that an accelerator leaves
// to its host need none.
double MostCrowded(const Graph& graph, const DeviceSet& devices,
                   const std::function<bool(const Node&)>& counts = nullptr);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_STAGE_CROWDING_H_
