// A loop over the batch's rows, as tf.map_fn makes, runs on each replica for
// the rows of its share.
#ifndef TROUPE_PARTITION_DISTRIBUTE_SHARD_ROW_LOOPS_H_
#define TROUPE_PARTITION_DISTRIBUTE_SHARD_ROW_LOOPS_H_

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "partition/distribute/shard/division_rules.h"
#include "partition/rewrite/nested_functions.h"
#include "runtime/graph/traversal.h"

namespace troupe {

// The While nodes of a graph in which round i reads item i of some lists and
// writes item i of others. A round sees nothing of the other rounds, not even
// its own number, and changes no state but that of random streams.
//
// Each loop is divided together with the nodes that make and stack its lists,
// which nothing else uses. Such a list is held by rows if each replica has the
// items of its share.
class RowLoops {
 public:
  RowLoops() = default;
  // The graph must outlive this.
  RowLoops(const Graph& graph, const NestedFunctions& functions);

  bool Contains(const Node& node) const { return members_.contains(&node); }

  // The rule for a node that this contains. It declines unless the rounds are
  // the batch's rows.
  bool Divide(DivisionContext& context) const;

  // Forgets the loops of which `division` has not divided every node, and says
  // whether there were any. The division is then of no use.
  bool DropUndivided(const GraphDivision& division);

 private:
  struct Member {
    const Node* loop;
    std::vector<int> counts;   // The inputs that must be the number of rows.
    std::vector<int> rows;     // Those that must be held by rows.
    std::vector<int> outputs;  // Those that then are.
  };

  void Consider(Node& loop, const NestedFunctions& functions,
                const std::vector<std::vector<Consumer>>& consumers);

  absl::flat_hash_map<const Node*, Member> members_;
};

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_SHARD_ROW_LOOPS_H_
