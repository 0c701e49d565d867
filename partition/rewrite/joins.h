// An IdentityN brings its inputs to one device, and has each wait for the
// others. Keras passes all of a model's gradients through one, which would stop
// a pipeline.
#ifndef TROUPE_PARTITION_REWRITE_JOINS_H_
#define TROUPE_PARTITION_REWRITE_JOINS_H_

#include "partition/rewrite/calls.h"

namespace troupe {

inline bool IsJoin(const Node& node) {
  return node.traits().forwards && node.inputs.size() > 1;
}

// Adds nodes that pass each input on by itself, and only wait for the others.
// The join is left as it is.
absl::StatusOr<Expansion> OpenJoin(Graph& graph, const Node& join);

// In a rewritten graph, moves those waits on to the first nodes at which they
// could be noticed: those that have state, steer the run or end it.
absl::Status DeferJoins(Graph& graph);

}  // namespace troupe

#endif  // TROUPE_PARTITION_REWRITE_JOINS_H_
