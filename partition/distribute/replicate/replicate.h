#ifndef TROUPE_PARTITION_DISTRIBUTE_REPLICATE_REPLICATE_H_
#define TROUPE_PARTITION_DISTRIBUTE_REPLICATE_REPLICATE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "partition/distribute/replicate/share_builder.h"
#include "partition/place/device_name.h"
#include "partition/rewrite/nested_functions.h"
#include "runtime/device/kernel_registry.h"

namespace troupe {

// The graph is placed on the first `devices_each` devices, which are replica
// 0's. Each other replica has the next so many.
struct Replication {
  int replicas = 1;
  int devices_each = 1;
  int microbatches =
      1;  // Into which each replica divides its share of a batch.
};

// What DivideStep has made of a step.
struct DividedStep {
  bool divides_batch = false;
  int microbatches =
      1;  // Fewer than were asked for, if a job's batch is short.
  std::vector<std::string> notes;  // For the user.
};

// Rewrites a rewritten, pruned graph as the step of any one replica, with its
// microbatches unrolled.
//
// A job's batch is divided. So are the feeds whose first dimension is open, if
// the graph has gradients.
absl::StatusOr<DividedStep> DivideStep(Graph& graph, NestedFunctions& functions,
                                       const DeviceSet& devices,
                                       const Replication& replication,
                                       const KernelRegistry& kernels);

// Tells each share its rows, and copies that step to the other replicas.
// Together they give the answer of one machine, and their variables stay equal.
//
// A graph that changes variables without a batch runs whole on every replica,
// with replica 0 drawing the random numbers and reading the files for all. One
// that changes nothing is left to replica 0, unless it reads divided variables.
absl::Status Replicate(Graph& graph, NestedFunctions& functions,
                       const DeviceSet& devices, const Replication& replication,
                       const DividedStep& step);

// Has stateful random ops mix their names into their seeds: those without seeds
// if `seed`, which they then take, is set, and all if `own_streams`. Those that
// must draw alike on all replicas take `common_seed` for want of another.
void SeedRandomOps(Graph& graph, std::optional<int64_t> seed,
                   int64_t common_seed, bool own_streams);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_REPLICATE_REPLICATE_H_
