#include "runtime/stablehlo/group/choose_groups.h"

#include <compare>
#include <map>

#include "runtime/graph/conditions.h"
#include "runtime/graph/traversal.h"

namespace troupe::hlo {
namespace {

// What waits for what. The vertices are the nodes, by id, and then the start
// and the end of each frame: a loop starts when all its values have entered,
// and none leaves before all of it has ended.
struct Waits {
  Waits(const Graph& graph, const Frames& frames)
      : sources(graph.size() + 2 * frames.frames.size()),
        waiters(sources.size()) {
    const auto start = [&](int frame) { return graph.size() + 2 * frame; };
    const auto end = [&](int frame) { return start(frame) + 1; };
    for (int frame = 1; frame < std::ssize(frames.frames); ++frame) {
      Add(start(frames.frames[frame].parent), start(frame));
      Add(end(frame), end(frames.frames[frame].parent));
    }
    for (const auto& node : graph.nodes()) {
      ForEachSource(*node, [&](const Node* source) {
        if (!IsBackEdge(*source, *node)) Add(source->id, node->id);
      });
      if (node->role == NodeRole::kEnter)
        Add(node->id, start(frames.of_outputs[node->id]));
      const int frame = frames.of_node[node->id];
      if (frame == Frames::kRoot) continue;
      Add(start(frame), node->id);
      if (node->role == NodeRole::kExit) {
        Add(end(frame), node->id);
      } else {
        Add(node->id, end(frame));
      }
    }
  }

  void Add(int source, int waiter) {
    sources[waiter].push_back(source);
    ++waiters[source];
  }

  // Each vertex before its sources. Those in or before a cycle are missing.
  std::vector<int> LastFirst() const {
    std::vector<int> left = waiters;
    std::vector<int> order;
    for (int vertex = 0; vertex < std::ssize(left); ++vertex) {
      if (left[vertex] == 0) order.push_back(vertex);
    }
    for (size_t next = 0; next < order.size(); ++next) {
      for (const int source : sources[order[next]]) {
        if (--left[source] == 0) order.push_back(source);
      }
    }
    return order;
  }

  std::vector<std::vector<int>> sources;
  std::vector<int> waiters;  // How many each vertex has.
};

// For each vertex, the set of the `_Recv` nodes for which it may wait: those
// that every `_Send` after it waits for in any case. In a partial run it may
// wait only for those that it needs, since the others may never be fed.
std::vector<int> AffordableWaits(const Graph& graph, const Waits& waits,
                                 const std::vector<int>& last_first,
                                 bool is_partial, SetPool& pool) {
  const auto is_transfer = [&](int vertex, NodeRole role) {
    return vertex < graph.size() && graph.node(vertex)->role == role &&
           (is_partial || !graph.node(vertex)->attrs.Bool("client_terminated"));
  };
  std::vector<int> needed(waits.sources.size(), SetPool::kEmpty);
  int all = SetPool::kEmpty;
  for (auto vertex = last_first.rbegin(); vertex != last_first.rend();
       ++vertex) {
    int& own = needed[*vertex];
    if (is_transfer(*vertex, NodeRole::kRecv)) own = pool.Of(*vertex);
    for (const int source : waits.sources[*vertex])
      own = pool.Union(own, needed[source]);
    all = pool.Union(all, own);
  }
  if (is_partial) return needed;
  // Even what needs every transfer goes before that which no peer waits for.
  std::vector<int> affordable(needed.size(), pool.Union(all, pool.Of(-1)));
  for (const int vertex : last_first) {
    if (is_transfer(vertex, NodeRole::kSend))
      affordable[vertex] = needed[vertex];
    for (const int source : waits.sources[vertex])
      affordable[source] =
          pool.Intersection(affordable[source], affordable[vertex]);
  }
  return affordable;
}

// Only nodes of one kind may share a group. Both of its sets grow along edges,
// so taking the largest first leaves as many nodes as can be for each next
// kind.
struct NodeKind {
  auto operator<=>(const NodeKind&) const = default;

  size_t wait_count;
  size_t condition_count;
  int waits;
  int conditions;
  int frame;
  int alone;  // One more than the id of a node that shares no group.
};

bool OnlyPassesOn(const Node& node) {
  return node.role == NodeRole::kConst || node.traits().forwards ||
         (node.inputs.empty() && node.output_types.empty());
}

}  // namespace

// It works backward, so that each node goes as late as it can. A variable is
// then read in the group that uses it, and not held from an earlier one.
absl::StatusOr<std::vector<int>> ChooseGroups(const Graph& graph,
                                              const Frames& frames,
                                              const HostReasons& reasons,
                                              bool is_partial) {
  std::vector<int> group_of(graph.size(), kNoGroup);
  const Waits waits(graph, frames);
  const std::vector<int> last_first = waits.LastFirst();
  // A run says what is wrong with a loop that waits for itself.
  if (last_first.size() < waits.sources.size()) return group_of;
  SetPool pool;
  TROUPE_ASSIGN_OR_RETURN(const std::vector<int> conditions,
                          ConditionsOf(graph, pool));
  const std::vector<int> affordable =
      AffordableWaits(graph, waits, last_first, is_partial, pool);

  std::vector<int> left = waits.waiters;
  std::vector<int> ready_on_host;
  std::map<NodeKind, std::vector<int>, std::greater<>> ready;
  const auto make_ready = [&](int id) {
    if (id >= graph.size() || reasons[id] || IsFreeConstant(*graph.node(id)))
      return ready_on_host.push_back(id);
    ready[{pool.SizeOf(affordable[id]), pool.SizeOf(conditions[id]),
           affordable[id], conditions[id], frames.of_node[id],
           graph.node(id)->traits().runs_module ? id + 1 : 0}]
        .push_back(id);
  };
  // Takes those that become ready meanwhile too.
  const auto take_all = [&](std::vector<int>& queue) {
    for (size_t next = 0; next < queue.size(); ++next) {
      for (const int source : waits.sources[queue[next]]) {
        if (--left[source] == 0) make_ready(source);
      }
    }
    return std::exchange(queue, {});
  };
  for (int vertex = 0; vertex < std::ssize(left); ++vertex) {
    if (left[vertex] == 0) make_ready(vertex);
  }
  for (int group = 0; take_all(ready_on_host), !ready.empty(); ++group) {
    const auto kind = ready.begin();
    const std::vector<int> members = take_all(kind->second);
    ready.erase(kind);
    if (std::ranges::all_of(
            members, [&](int id) { return OnlyPassesOn(*graph.node(id)); }))
      continue;
    for (const int id : members) group_of[id] = group;
  }
  return group_of;
}

}  // namespace troupe::hlo
