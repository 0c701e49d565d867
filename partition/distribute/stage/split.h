// Decides where each part of a model runs, when a session's graph is placed.
#ifndef TROUPE_PARTITION_DISTRIBUTE_STAGE_SPLIT_H_
#define TROUPE_PARTITION_DISTRIBUTE_STAGE_SPLIT_H_

#include <cstdint>
#include <vector>

#include "partition/distribute/replicate/replicate.h"
#include "partition/place/place.h"

namespace troupe {

struct Splitting {
  static constexpr int kMostStages = 1024;

  bool is_wanted() const { return stages > 1 || divides_slots(); }
  bool divides_slots() const {
    return shard_optimizer && replication.replicas > 1;
  }

  int stages = 1;  // They are on the first so many devices.
  bool shard_optimizer = false;
  int64_t batch_rows = 1;  // Over all replicas; for the estimate.
  Replication replication;
  const KernelRegistry* kernels =
      nullptr;  // Needed for all but the plain case.
};

struct ChosenStages {
  std::vector<int> devices;  // As a DeviceChooser gives them.
  // If the variables fit no cuts, they are placed as if they did, and this
  // gives the least number of stages that would do.
  absl::Status fits;
};

// Chooses a stage for each node from `first_id` on, and records in their
// holders which variables are divided.
absl::StatusOr<ChosenStages> ChooseStages(Graph& graph, int first_id,
                                          const PlacementRules& rules,
                                          const DeviceSet& devices,
                                          const Splitting& splitting);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_STAGE_SPLIT_H_
