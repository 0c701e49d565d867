// Reverse-mode differentiation, as a pass that only adds to a graph.
#ifndef TROUPE_RUNTIME_GRAPH_GRADIENTS_GRADIENTS_H_
#define TROUPE_RUNTIME_GRAPH_GRADIENTS_GRADIENTS_H_

#include <optional>
#include <string>
#include <vector>

#include "runtime/graph/graph.h"

namespace troupe {

struct GradientRequest {
  std::vector<Output> ys;
  // A variable's handle stands for its value, wherever that is read.
  std::vector<Output> xs;
  // What each of `ys` is weighted by. If there are none, ones.
  std::vector<Output> seeds;
  // New nodes are named "prefix/...", and no node may have such a name yet.
  // Without one it is "gradients", numbered if that is taken.
  std::optional<std::string> prefix;
  // Whether an x that no y is computed from is INVALID_ARGUMENT.
  bool must_reach = false;
};

struct AddedGradients {
  // By x. One has no node if no gradient flows to that x.
  std::vector<Output> gradients;
  // By y: those given, or the ones that were made, which a run may feed.
  std::vector<Output> seeds;
};

// Adds the nodes and functions that compute, for each x, the derivative of the
// sum of all the ys' weighted elements. An op on the way that has no rule is
// UNIMPLEMENTED. A failure leaves the graph as it was.
absl::StatusOr<AddedGradients> AddGradients(Graph& graph,
                                            const GradientRequest& request);

// The ops that have a rule or that stop gradients, sorted. Calls and control
// flow are not among them, since they are known by their traits.
std::vector<std::string> OpsWithGradientRules();

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_GRADIENTS_GRADIENTS_H_
