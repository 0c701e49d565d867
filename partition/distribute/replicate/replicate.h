#ifndef TROUPE_PARTITION_DISTRIBUTE_REPLICATE_REPLICATE_H_
#define TROUPE_PARTITION_DISTRIBUTE_REPLICATE_REPLICATE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "partition/place/device_name.h"
#include "partition/rewrite/nested_functions.h"
#include "runtime/device/kernel_registry.h"

namespace troupe {

// The graph is placed on the first `devices_each` devices, which are replica
// 0's. Each other replica has the next so many.
struct Replication {
  int replicas = 1;
  int devices_each = 1;
};

// The values of a `_ReadBatch` node's attribute "division".
inline constexpr char kDivideRows[] = "rows";
inline constexpr char kDivideNothing[] = "none";    // Each replica reads all.
inline constexpr char kAverageSteps[] = "average";  // See average_steps.h.

struct Replicated {
  bool divides_batch = false;
  std::vector<std::string> notes;  // For the user.
};

// Copies a rewritten, pruned graph to the other replicas, so that together they
// give the answer of one machine, and all their variables stay equal.
//
// A job's batch is divided among them. So are the feeds whose first dimension
// is open, if the graph has gradients.
//
// A graph that changes variables in some other way runs whole on every replica,
// with replica 0 drawing the random numbers and reading the files for all. One
// that changes nothing is left to replica 0.
absl::StatusOr<Replicated> Replicate(Graph& graph, NestedFunctions& functions,
                                     const DeviceSet& devices,
                                     const Replication& replication,
                                     const KernelRegistry& kernels);

// Has stateful random ops mix their names into their seeds: those without seeds
// if `seed`, which they then take, is set, and all if `own_streams`. Those that
// must draw alike on all replicas take `common_seed` for want of another.
void SeedRandomOps(Graph& graph, std::optional<int64_t> seed,
                   int64_t common_seed, bool own_streams);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_REPLICATE_REPLICATE_H_
