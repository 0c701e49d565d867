// The gradient of a call, a conditional or a loop needs values from inside it.
// A graph only grows, so the pass cannot give the node more outputs. It adds a
// copy that has them, and a link that says so. Whatever has the link runs the
// copy in the original's place, and so draws its random numbers and has its
// effects only once.
#ifndef TROUPE_RUNTIME_GRAPH_GRADIENTS_SUPERSEDE_H_
#define TROUPE_RUNTIME_GRAPH_GRADIENTS_SUPERSEDE_H_

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runtime/graph/graph.h"

namespace troupe {

// A link's inputs are some originals and then their copies. If its attribute
// `whole_nodes` is set, its first two control inputs are another such pair.
inline constexpr char kSupersedeOp[] = "_Supersede";

// What the links of one graph say.
class Supersessions {
 public:
  // INVALID_ARGUMENT if the links contradict each other.
  static absl::StatusOr<Supersessions> Of(const Graph& graph);

  absl::Status Add(Node& link);

  bool empty() const { return links_.empty(); }

  // What stands for it in the end, which may be itself. The links on the way
  // are appended to `used`.
  Output Latest(Output tensor, std::vector<Node*>* used = nullptr) const;
  // The same, for those who wait for a node.
  Node* Latest(Node* node) const;

  // Moves all edges to the latest copies, except from the tensors that are
  // `fed`, and cuts the links out. What is left unused is still to be pruned.
  void Apply(Graph& graph, absl::Span<const Output> fed = {}) const;

 private:
  static constexpr int kWholeNode = -1;

  struct Copy {
    Output tensor;
    Node* link = nullptr;
  };

  std::vector<Node*> links_;
  absl::flat_hash_map<Output, Copy> copies_;  // No chain of them is a cycle.
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_GRADIENTS_SUPERSEDE_H_
