#ifndef TROUPE_RUNTIME_GRAPH_FUNCTION_BODY_H_
#define TROUPE_RUNTIME_GRAPH_FUNCTION_BODY_H_

#include <vector>

#include "runtime/graph/graph.h"

namespace troupe {

// A function as a graph, for given values of its attributes.
struct FunctionBody {
  Graph graph;
  std::vector<Node*> args;     // `_Arg` nodes, in order.
  std::vector<Node*> results;  // `_Retval` nodes, in order.
  // Nodes that a call runs for their effects even if no result needs them.
  std::vector<Node*> control_results;
};

// Builds the body of a function in `caller`'s library. Calls within it stay
// calls.
absl::StatusOr<FunctionBody> InstantiateFunction(const Graph& caller,
                                                 const FunctionRef& function);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_FUNCTION_BODY_H_
