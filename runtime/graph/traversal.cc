#include "runtime/graph/traversal.h"

#include <queue>
#include <utility>

namespace troupe {

std::vector<bool> ReachableFrom(const Graph& graph,
                                const std::vector<Node*>& roots) {
  return ReachableFrom(graph, roots, [](const Node&) { return true; });
}

std::vector<bool> ReachableFrom(
    const Graph& graph, const std::vector<Node*>& roots,
    absl::FunctionRef<bool(const Node&)> passes_through) {
  std::vector<bool> reached(graph.size());
  std::vector<Node*> frontier;
  const auto reach = [&](Node* node) {
    if (!reached[node->id]) frontier.push_back(node);
    reached[node->id] = true;
  };
  for (Node* root : roots) reach(root);
  while (!frontier.empty()) {
    const Node* node = frontier.back();
    frontier.pop_back();
    if (passes_through(*node)) ForEachSource(*node, reach);
  }
  return reached;
}

absl::StatusOr<std::vector<Node*>> TopologicalOrder(const Graph& graph,
                                                    int first_id) {
  enum class Mark : uint8_t { kUnseen, kOpen, kDone };
  std::vector<Mark> marks(first_id, Mark::kDone);
  marks.resize(graph.size(), Mark::kUnseen);
  std::vector<Node*> order;
  std::vector<std::pair<Node*, size_t>> path;  // With the next edge to follow.
  for (int id = first_id; id < graph.size(); ++id) {
    if (marks[id] == Mark::kUnseen) path.emplace_back(graph.node(id), 0);
    while (!path.empty()) {
      Node* node = path.back().first;
      const size_t edge = path.back().second++;
      marks[node->id] = Mark::kOpen;
      if (edge == node->inputs.size() + node->control_inputs.size()) {
        marks[node->id] = Mark::kDone;
        order.push_back(node);
        path.pop_back();
        continue;
      }
      Node* source = edge < node->inputs.size()
                         ? node->inputs[edge].node
                         : node->control_inputs[edge - node->inputs.size()];
      if (IsBackEdge(*source, *node) || marks[source->id] == Mark::kDone)
        continue;
      if (marks[source->id] == Mark::kOpen) {
        return InvalidArgument("the graph has a cycle through ",
                               source->Describe(),
                               "; only NextIteration into Merge may close one");
      }
      path.emplace_back(source, 0);
    }
  }
  return order;
}

absl::StatusOr<std::vector<bool>> UnderControlFlow(const Graph& graph) {
  std::vector<bool> marks(graph.size());
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                          TopologicalOrder(graph));
  for (const Node* node : order) {
    marks[node->id] =
        node->role == NodeRole::kSwitch || node->role == NodeRole::kEnter;
    ForEachSource(*node, [&](const Node* source) {
      marks[node->id] = marks[node->id] || marks[source->id];
    });
  }
  return marks;
}

std::vector<std::vector<Consumer>> ConsumersOf(const Graph& graph) {
  std::vector<std::vector<Consumer>> consumers(graph.size());
  for (const auto& node : graph.nodes()) {
    for (int i = 0; i < std::ssize(node->inputs); ++i)
      consumers[node->inputs[i].node->id].push_back({node.get(), i});
    for (Node* source : node->control_inputs)
      consumers[source->id].push_back({node.get(), Consumer::kControl});
  }
  return consumers;
}

bool UpdatesVariable(const Node& node) {
  return !node.input_types.empty() &&
         (node.input_types[0].is_ref ||
          node.input_types[0].dtype == DType::kResource) &&
         node.inputs.size() > 1 && node.role == NodeRole::kOrdinary &&
         (node.output_types.empty() || node.output_types[0].is_ref);
}

absl::StatusOr<std::vector<Node*>> ExecutionOrder(const Graph& graph) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> natural,
                          TopologicalOrder(graph));
  const int count = graph.size();
  std::vector<int> turn(count);
  std::vector<size_t> pending(count);
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int rank = 0; rank < count; ++rank) {
    const Node& node = *natural[rank];
    turn[node.id] = UpdatesVariable(node) ? rank + count : rank;
    pending[node.id] = node.inputs.size() + node.control_inputs.size();
    if (pending[node.id] == 0) ready.push(turn[node.id]);
  }
  const auto consumers = ConsumersOf(graph);
  std::vector<Node*> order;
  while (!ready.empty()) {
    order.push_back(natural[ready.top() % count]);
    ready.pop();
    for (const Consumer& consumer : consumers[order.back()->id]) {
      if (--pending[consumer.node->id] == 0)
        ready.push(turn[consumer.node->id]);
    }
  }
  return order;
}

}  // namespace troupe
