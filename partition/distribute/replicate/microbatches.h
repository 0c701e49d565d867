// A microbatch is a share of the batch, like a replica's, that takes its turn
// on the same devices as the others.
#ifndef TROUPE_PARTITION_DISTRIBUTE_REPLICATE_MICROBATCHES_H_
#define TROUPE_PARTITION_DISTRIBUTE_REPLICATE_MICROBATCHES_H_

#include <string>
#include <vector>

#include "partition/place/device_name.h"
#include "runtime/graph/graph.h"

namespace troupe {

// On the nodes that must be told which rows are theirs: the microbatch's index.
inline constexpr char kMicrobatchAttr[] = "_microbatch";

// Copies what a divided step does for its share, once for each microbatch. What
// the shares would exchange is accumulated. The exchanges stay if there are
// `other_replicas`, and the rest of the step is done once.
absl::Status UnrollMicrobatches(Graph& graph, int microbatches,
                                bool other_replicas);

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

#endif  // TROUPE_PARTITION_DISTRIBUTE_REPLICATE_MICROBATCHES_H_
