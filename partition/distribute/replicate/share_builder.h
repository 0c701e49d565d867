#ifndef TROUPE_PARTITION_DISTRIBUTE_REPLICATE_SHARE_BUILDER_H_
#define TROUPE_PARTITION_DISTRIBUTE_REPLICATE_SHARE_BUILDER_H_

#include <string>
#include <vector>

#include "partition/distribute/shard/sharding.h"
#include "partition/rewrite/node_builder.h"

namespace troupe {

// On a random op or a loop whose draws are to differ between replicas.
inline constexpr char kOwnDrawsAttr[] = "_own_draws";

// On a node of the graph's own that gives the same on every share of the batch,
// whatever it is computed from.
inline constexpr char kSameOnAllSharesAttr[] = "_same_on_all_shares";

// The values of a `_ReadBatch` node's attribute "division".
inline constexpr char kDivideRows[] = "rows";
inline constexpr char kDivideNothing[] = "none";    // Each replica reads all.
inline constexpr char kAverageSteps[] = "average";  // See average_steps.h.

inline bool Directs(const Node& node, Directive directive) {
  return node.traits().directs == directive;
}

inline bool IsExchange(const Node& node) {
  return Directs(node, Directive::kAllReduce) ||
         Directs(node, Directive::kAllGather) ||
         Directs(node, Directive::kReduceScatter);
}

// kNone unless the node is an `_AllReduce`.
inline Arithmetic CombinerOf(const Node& exchange) {
  return static_cast<Arithmetic>(exchange.attrs.Int("combiner"));
}

// Marks, by id, the nodes of a divided step that may differ between the shares
// of its batch.
absl::StatusOr<std::vector<bool>> NodesOfShares(const Graph& graph);

// Adds the nodes by which one replica's step changes a tensor's sharding. Each
// is on the device of its tensor. `_AllReduce`, `_AllGather` and `_Share` only
// stand for what Replicate puts in their place. It keeps its first error in
// nodes(), and belongs to the thread of one pass.
class ShareBuilder {
 public:
  // `share` is the output of a `_Share` node, or the argument that brings it
  // into a body.
  ShareBuilder(Graph& graph, Output share)
      : build_(graph, "replicas"), share_(share) {}

  Output share() const { return share_; }
  NodeBuilder& nodes() { return build_; }

  // `shape` need only be a guess; it says how the exchange should travel.
  Output AllReduce(Output term, Arithmetic combiner = Arithmetic::kAdd,
                   const PartialShape& shape = {});
  Output AllGather(Output rows, const Sharding& sharding);
  Output TakeRows(Output whole, const Sharding& sharding);
  Output ScaleSizes(Output sizes, int axis, bool to_whole);
  // From a replica's own estimate to its term of the mean, or back.
  Output Weigh(Output value, bool inverse = false);
  // The whole on replica 0, and zeros on the others.
  Output FirstTerm(Output whole);
  // Fails a run in which `node` does not keep the size of that axis of input 0.
  Node* CheckRows(Node& node, int axis);
  Output Cast(Output value, DType dtype);

 private:
  Output Add(const char* op, std::vector<Output> inputs,
             const std::vector<Attributes::Entry>& attrs = {});

  NodeBuilder build_;
  const Output share_;
};

// Adds the node that says which rows of the batch are a replica's. Those of
// `batch` that are fed decide how many there are.
absl::StatusOr<Output> AddShare(Graph& graph, const std::vector<Node*>& batch);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_REPLICATE_SHARE_BUILDER_H_
