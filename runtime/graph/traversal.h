#ifndef TROUPE_RUNTIME_GRAPH_TRAVERSAL_H_
#define TROUPE_RUNTIME_GRAPH_TRAVERSAL_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/graph/graph.h"

namespace troupe {

// Calls `visit(Node*)` on the source of each data and control edge into `node`.
template <typename Visitor>
void ForEachSource(const Node& node, const Visitor& visit) {
  for (const Output& input : node.inputs) visit(input.node);
  for (Node* source : node.control_inputs) visit(source);
}

// Whether the edge closes a loop.
inline bool IsBackEdge(const Node& source, const Node& target) {
  return source.role == NodeRole::kNextIteration &&
         target.role == NodeRole::kMerge;
}

// Marks, by id, the roots and all that they depend on.
std::vector<bool> ReachableFrom(const Graph& graph,
                                const std::vector<Node*>& roots);
// The same, but it goes behind only the nodes that it `passes_through`.
std::vector<bool> ReachableFrom(
    const Graph& graph, const std::vector<Node*>& roots,
    absl::FunctionRef<bool(const Node&)> passes_through);

// The nodes from `first_id` on, each after its sources (back edges apart) and
// otherwise close to the graph's order. Any other cycle is INVALID_ARGUMENT.
absl::StatusOr<std::vector<Node*>> TopologicalOrder(const Graph& graph,
                                                    int first_id = 0);

// Whether the node writes to a variable. Such nodes run as late as they can: a
// write while a read's value is still in use would have to copy the variable.
bool UpdatesVariable(const Node& node);

// Depth first from the results, so that a value is made shortly before its use,
// but with variable updates put off while anything else can run.
absl::StatusOr<std::vector<Node*>> ExecutionOrder(const Graph& graph);

// Marks, by id, the nodes that may be dead or in a loop.
absl::StatusOr<std::vector<bool>> UnderControlFlow(const Graph& graph);

// The far end of an edge.
struct Consumer {
  static constexpr int kControl = -1;

  Node* node;
  int input;  // Or kControl.
};

// For each node, by id, the edges that leave it.
std::vector<std::vector<Consumer>> ConsumersOf(const Graph& graph);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_TRAVERSAL_H_
