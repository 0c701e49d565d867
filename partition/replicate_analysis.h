// Which of a graph's values would differ between replicas, and where they must
// be made equal again.
#ifndef TROUPE_PARTITION_REPLICATE_ANALYSIS_H_
#define TROUPE_PARTITION_REPLICATE_ANALYSIS_H_

#include <optional>
#include <vector>

#include "runtime/graph/graph.h"

namespace troupe {

// An input that every replica is to get from all replicas' values.
struct Exchange {
  enum class Kind {
    kMean,  // Weighted by the replicas' shares of the batch.
    kSum,
    kFirst,
    kRows,          // Joined, as the indices of a sparse gradient are,
    kWeightedRows,  // and its values.
  };

  Output source() const { return consumer->inputs[input]; }

  Node* consumer = nullptr;
  int input = 0;
  Kind kind = Kind::kMean;
  // Exchanges of one round do not depend on each other, so they can travel
  // together. Unset for one that may be dead, which must travel alone.
  std::optional<int> round;
};

struct ReplicaAnalysis {
  static absl::StatusOr<ReplicaAnalysis> Of(const Graph& graph);

  bool trains = false;
  // By node id: whether its outputs differ between replicas,
  std::vector<bool> differs;
  // and whether replica 0 runs it for all.
  std::vector<bool> shared;
  std::vector<Exchange> exchanges;  // Sources before consumers.
};

// Whether the node may change a variable, a table or the like.
bool ChangesResource(const Node& node);

bool IsStatefulRandom(const Node& node);

// The input that a stateless random op draws from.
std::optional<int> SeedInput(const Node& node);

// The input that the op's schema calls `name`.
std::optional<int> InputNamed(const Node& node, absl::string_view name);

}  // namespace troupe

#endif  // TROUPE_PARTITION_REPLICATE_ANALYSIS_H_
