#ifndef TROUPE_RUNTIME_GRAPH_GRADIENTS_PATHS_H_
#define TROUPE_RUNTIME_GRAPH_GRADIENTS_PATHS_H_

#include <vector>

#include "absl/container/flat_hash_set.h"
#include "runtime/graph/gradients/supersede.h"

namespace troupe {

// The ways along which a gradient may flow from some tensors back to others,
// through the latest copies. It does not look into functions, and takes each
// output of a call to depend on each input.
struct GradientPaths {
  // Integers carry a gradient only if `through_integers`.
  GradientPaths(const Graph& graph, const Supersessions& copies,
                absl::Span<const Output> ys, absl::Span<const Output> xs,
                bool through_integers);

  // All that the ys are computed from, inputs first except in loops.
  std::vector<Node*> order;
  // The tensors that depend on an x and that a y depends on.
  absl::flat_hash_set<Output> between;
  // The links that lead to copies in `order`, some of them repeatedly.
  std::vector<Node*> links;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_GRADIENTS_PATHS_H_
