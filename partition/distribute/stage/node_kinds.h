#ifndef TROUPE_PARTITION_DISTRIBUTE_STAGE_NODE_KINDS_H_
#define TROUPE_PARTITION_DISTRIBUTE_STAGE_NODE_KINDS_H_

#include <vector>

#include "partition/distribute/stage/estimate.h"
#include "runtime/graph/traversal.h"

namespace troupe {

// The part that each node plays in a model. It is a guess from the graph's form
// and from the name scopes that TensorFlow gives to gradients, so a wrong one
// may cost time, but must never change a result.
struct NodeKinds {
  struct Kind {
    // It comes of constants and variables alone, by way of no product.
    bool is_fixed = false;
    // It is fixed, and one of those is a variable or a large constant.
    bool is_of_state = false;
    // It is a gradient, or comes of one.
    bool is_backward = false;
    // Its value leads to a gradient.
    bool leads_to_gradient = false;
    // It only passes a value on, and so do all that take it.
    bool is_dead_end = false;
  };

  static absl::StatusOr<NodeKinds> Of(const Graph& graph,
                                      const Estimate& estimate);

  const Kind& operator[](const Node* node) const { return kinds[node->id]; }

  // Whether a tensor is of state, and more than a rate, a count or a seed.
  bool IsWeight(Output tensor) const;

  // Whether only the updates of a training step need this variable.
  bool IsOptimizerSlot(const Node& holder) const;

  // The nodes that use a holder's handle, or its value if it has no handle.
  // Those that only pass it on are left out.
  std::vector<Consumer> UsesOf(const Node& holder) const;

  const Estimate* estimate = nullptr;
  std::vector<Node*> order;  // Topological.
  std::vector<std::vector<Consumer>> consumers;
  std::vector<Kind> kinds;
};

// Less than this is not worth a thought where it goes.
inline constexpr double kSmallTensorBytes = 4096;

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_STAGE_NODE_KINDS_H_
