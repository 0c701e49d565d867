#include "partition/distribute/stage/units.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "partition/distribute/stage/function_contents.h"
#include "runtime/graph/frames.h"

namespace troupe {

absl::StatusOr<Units> Units::Of(const Graph& graph, int first_id,
                                const PlacementRules& rules,
                                const NodeKinds& kinds, double memory) {
  Units units;
  units.parent_.resize(graph.size());
  std::iota(units.parent_.begin(), units.parent_.end(), 0);
  for (const auto& node : graph.nodes()) {
    const int device = rules.device[node->id];
    units.units_.push_back(
        {device, node->id < first_id ? device : kOpen, StateBytes(*node)});
  }
  for (const auto& node : graph.nodes())
    units.Join(node.get(), graph.node(rules.group[node->id]));
  units.JoinByName(graph, first_id);
  for (const auto& node : graph.nodes()) {
    for (const Output& input : node->inputs) {
      if (input.type().dtype == DType::kVariant)
        units.Join(node.get(), input.node);
    }
  }
  TROUPE_RETURN_IF_ERROR(units.JoinControlFlow(graph, kinds, memory));
  return units;
}

int Units::Root(const Node* node) {
  int id = node->id;
  while (parent_[id] != id) id = parent_[id] = parent_[parent_[id]];
  return id;
}

void Units::Join(const Node* a, const Node* b) {
  const Unit from = (*this)[a];
  Unit& to = (*this)[b];
  if (Root(a) == Root(b) ||
      (from.device != kOpen && to.device != kOpen && from.device != to.device))
    return;
  if (to.device == kOpen) to.device = from.device;
  if (to.position == kOpen ||
      (from.position != kOpen && from.position < to.position))
    to.position = from.position;
  to.state_bytes += from.state_bytes;
  parent_[Root(a)] = Root(b);
}

// Without a split, a node that asks for no device is on the first. So that is
// where it finds state whose name is also used by a node that does ask.
void Units::JoinByName(const Graph& graph, int first_id) {
  ContentsReader contents(graph);
  std::map<std::string, std::vector<const Node*>> users;
  for (const auto& node : graph.nodes()) {
    const Contents own = contents.Of(*node);
    for (const std::string& key : own.state_keys)
      users[key].push_back(node.get());
    if (Unit& unit = (*this)[node.get()]; own.must_stay && unit.device == kOpen)
      unit.device = 0;
  }
  for (const auto& [key, nodes] : users) {
    const bool is_requested = nodes[0]->id >= first_id &&
                              std::ranges::any_of(nodes, [&](const Node* node) {
                                return (*this)[node].device != kOpen;
                              });
    for (const Node* node : nodes) {
      if (!is_requested) {
        Join(node, nodes[0]);
      } else if ((*this)[node].device == kOpen) {
        (*this)[node].device = 0;
      }
    }
  }
}

// A region is a loop that is in no other, or what lies between the Switch nodes
// of one predicate and their Merge nodes. A training step's updates may hang on
// one predicate too, but each belongs with its own variable.
absl::Status Units::JoinControlFlow(const Graph& graph, const NodeKinds& kinds,
                                    double memory) {
  const absl::StatusOr<Frames> frames = Frames::Of(graph);
  if (!frames.ok())
    return absl::OkStatus();  // A callable will say what is wrong.
  constexpr int kNone = -1;
  std::vector<int> region_of(graph.size(), kNone);
  std::map<int, std::vector<const Node*>> regions;
  std::set<int> updating;
  for (const Node* node : kinds.order) {
    int& region = region_of[node->id];
    int frame = frames->of_node[node->id];
    while (frames->frames[frame].depth > 1)
      frame = frames->frames[frame].parent;
    if (frame != Frames::kRoot) {
      regions[graph.size() + frame].push_back(node);
      continue;
    }
    ForEachSource(*node, [&](const Node* source) {
      if (source->role != NodeRole::kMerge)
        region = std::max(region, region_of[source->id]);
    });
    if (region == kNone && node->role == NodeRole::kSwitch)
      region = node->inputs[1].node->id;
    if (region == kNone) continue;
    regions[region].push_back(node);
    if (kinds[node].is_backward && node->traits().writes != Writes::kNothing)
      updating.insert(region);
  }
  for (const auto& [region, nodes] : regions) {
    if (updating.contains(region) || StateBytesNear(nodes, kinds) > memory)
      continue;
    for (const Node* node : nodes) Join(node, nodes[0]);
  }
  return absl::OkStatus();
}

// That of the nodes' own units, and of those whose weights they take.
double Units::StateBytesNear(const std::vector<const Node*>& nodes,
                             const NodeKinds& kinds) {
  std::set<int> roots;
  absl::flat_hash_set<const Node*> seen(nodes.begin(), nodes.end());
  for (std::vector<const Node*> open = nodes; !open.empty();) {
    const Node* node = open.back();
    open.pop_back();
    roots.insert(Root(node));
    for (const Output& input : node->inputs) {
      if (kinds.IsWeight(input) && seen.insert(input.node).second)
        open.push_back(input.node);
    }
  }
  double bytes = 0;
  for (const int root : roots) bytes += units_[root].state_bytes;
  return bytes;
}

}  // namespace troupe
