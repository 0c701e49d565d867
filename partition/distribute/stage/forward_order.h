#ifndef TROUPE_PARTITION_DISTRIBUTE_STAGE_FORWARD_ORDER_H_
#define TROUPE_PARTITION_DISTRIBUTE_STAGE_FORWARD_ORDER_H_

#include <vector>

#include "partition/distribute/stage/units.h"

namespace troupe {

struct ForwardOrder {
  // Positions below the number of devices stand for those devices. They are for
  // what follows nodes that were placed earlier.
  int positions = 0;
  // By id: whether the node is in a computation that made positions, and so is
  // one of those that the stages are to share evenly.
  std::vector<bool> counts;
};

// Gives each unit a position along the model's forward pass.
//
// A graph may hold several computations, such as a signature that trains and
// one that serves. The largest lays its layers out in order, each with its
// weights. A gradient, an update and an optimizer's slot take the position of
// the forward op that they belong to. Another computation follows the weights
// that it shares, or else is laid out after the first.
ForwardOrder OrderUnits(const Graph& graph, const NodeKinds& kinds, int devices,
                        Units& units);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_STAGE_FORWARD_ORDER_H_
