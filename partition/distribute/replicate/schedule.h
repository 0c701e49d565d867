#ifndef TROUPE_PARTITION_DISTRIBUTE_REPLICATE_SCHEDULE_H_
#define TROUPE_PARTITION_DISTRIBUTE_REPLICATE_SCHEDULE_H_

#include <string>
#include <vector>

#include "partition/place/device_name.h"
#include "runtime/graph/graph.h"

namespace troupe {

// Adds the waits by which each stage takes its microbatches in order, and
// starts one only when it holds fewer than there are stages from it on. That is
// the schedule "one forward, one backward". A replica has `devices_each`
// devices. The graph must be optimised already, since the waits would hinder
// that.
//
// It adds to the user's `notes` if some work needs all microbatches at once.
absl::Status ScheduleMicrobatches(Graph& graph, const DeviceSet& devices,
                                  int devices_each,
                                  std::vector<std::string>& notes);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_REPLICATE_SCHEDULE_H_
