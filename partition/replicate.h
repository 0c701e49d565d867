#ifndef TROUPE_PARTITION_REPLICATE_H_
#define TROUPE_PARTITION_REPLICATE_H_

#include <cstdint>
#include <optional>

#include "partition/device_name.h"
#include "runtime/graph/graph.h"

namespace troupe {

// The graph is placed on the first `devices_each` devices, which are replica
// 0's. Each other replica has the next so many.
struct Replication {
  int replicas = 1;
  int devices_each = 1;
};

// Copies a rewritten, pruned graph to the other replicas, in a way that keeps
// all their variables equal.
//
// In a graph that trains, each replica takes its rows of every feed whose first
// dimension is open. Gradients are averaged, as is any other value from the
// batch that is put in a variable, such as a batch-norm statistic. Scalar
// fetches are averaged, and the rows of others are joined.
//
// A graph that changes variables in some other way runs whole on every replica,
// with replica 0 drawing the random numbers and reading the files for all. One
// that changes nothing is left to replica 0.
//
// Returns whether the graph trains.
absl::StatusOr<bool> Replicate(Graph& graph, const DeviceSet& devices,
                               const Replication& replication);

// Has stateful random ops mix their names into their seeds: those without seeds
// if `seed`, which they then take, is set, and all if `own_streams`.
void SeedRandomOps(Graph& graph, std::optional<int64_t> seed, bool own_streams);

}  // namespace troupe

#endif  // TROUPE_PARTITION_REPLICATE_H_
