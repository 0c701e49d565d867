#ifndef TROUPE_PARTITION_DISTRIBUTE_STAGE_UNITS_H_
#define TROUPE_PARTITION_DISTRIBUTE_STAGE_UNITS_H_

#include <vector>

#include "partition/distribute/stage/node_kinds.h"
#include "partition/place/place.h"

namespace troupe {

// Sets of nodes that go to one device, as a union-find forest over node ids. It
// belongs to the thread of one pass.
class Units {
 public:
  static constexpr int kOpen = PlacementRules::kOpen;

  struct Unit {
    int device = kOpen;    // If it has no choice.
    int position = kOpen;  // Is for the pass to set. Joining keeps the least.
    double state_bytes = 0;
  };

  // Starts with what must share a device: the groups of `rules`, the nodes that
  // have one state by name, and those that pass a list or an optional. So do
  // the nodes of a loop or a branch, if their variables take at most `memory`.
  static absl::StatusOr<Units> Of(const Graph& graph, int first_id,
                                  const PlacementRules& rules,
                                  const NodeKinds& kinds, double memory);

  int Root(const Node* node);
  Unit& operator[](const Node* node) { return units_[Root(node)]; }

  // Does nothing if the two must be on different devices.
  void Join(const Node* a, const Node* b);

 private:
  void JoinByName(const Graph& graph, int first_id);
  absl::Status JoinControlFlow(const Graph& graph, const NodeKinds& kinds,
                               double memory);
  double StateBytesNear(const std::vector<const Node*>& nodes,
                        const NodeKinds& kinds);

  std::vector<int> parent_;
  std::vector<Unit> units_;  // Valid at the roots.
};

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_STAGE_UNITS_H_
