#ifndef TROUPE_PARTITION_DISTRIBUTE_REPLICATE_EXCHANGES_H_
#define TROUPE_PARTITION_DISTRIBUTE_REPLICATE_EXCHANGES_H_

#include <cstdint>
#include <vector>

#include "runtime/graph/graph.h"

namespace troupe {

// `_AllReduce` nodes that travel together, or one `_AllGather` or
// `_ReduceScatter`.
struct Exchange {
  std::vector<const Node*> nodes;
  int64_t bytes = 0;  // An estimate.
};

// Groups the exchanges of one replica's step. Small sums that do not wait for
// each other are packed into buckets, in the order in which they are made.
absl::StatusOr<std::vector<Exchange>> PlanExchanges(const Graph& graph);

// Turns the copies of an exchange's nodes, which `copies` gives by replica and
// by the original's id, into nodes that take every replica's part.
absl::Status Connect(Graph& graph, const Exchange& exchange,
                     const std::vector<std::vector<Node*>>& copies,
                     const std::string& name);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_REPLICATE_EXCHANGES_H_
