#ifndef TROUPE_PARTITION_DISTRIBUTE_SHARD_GRAPH_FOLLOWER_H_
#define TROUPE_PARTITION_DISTRIBUTE_SHARD_GRAPH_FOLLOWER_H_

#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "partition/distribute/shard/division_rules.h"
#include "partition/distribute/shard/row_loops.h"
#include "partition/rewrite/nested_functions.h"

namespace troupe {

// What holds for a step and for all the bodies within it.
struct FollowerSettings {
  const NestedFunctions& functions;
  ConstantFolder& folder;
  Probe probe;
  // The outputs of the step's feeds and batches.
  absl::flat_hash_map<const Node*, ShardedTensor> given;
  absl::flat_hash_set<const Node*> kept_whole;
  RowLoops row_loops;
  // The nodes whose means over the batch are each share's own. If it is unset,
  // not even a fused batch norm's are.
  std::optional<absl::flat_hash_set<const Node*>> own_statistics;
};

// One pass over one graph, which chooses each node's division from the
// shardings of its inputs. It changes neither the graph nor the settings, which
// must outlive it. One thread at a time may use it.
class GraphFollower {
 public:
  // `depth` counts the bodies around the graph.
  GraphFollower(const Graph& graph, const FollowerSettings& settings,
                int depth = 0)
      : graph_(graph),
        settings_(settings),
        depth_(depth),
        shapes_(graph, settings.probe, settings.folder) {}

  // Call it once. `arguments` are those of a body.
  absl::StatusOr<GraphDivision> Run(
      const std::vector<ShardedTensor>& arguments = {});

 private:
  using Inputs = std::vector<const ShardedTensor*>;

  Division Visit(Node& node, const Inputs& inputs, bool may_divide);
  std::optional<Division> Divide(const Node& node, const Inputs& inputs,
                                 const Division& whole) const;
  std::optional<Division> DivideRows(const Node& node, const Inputs& inputs,
                                     const Division& whole) const;
  bool Permits(const Node& node, const Division& division) const;
  void Settle(const Node& node, const Inputs& inputs, Division& division) const;

  const Graph& graph_;
  const FollowerSettings& settings_;
  const int depth_;
  ProbeShapes shapes_;
};

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_SHARD_GRAPH_FOLLOWER_H_
