#ifndef TROUPE_PARTITION_DISTRIBUTE_STAGE_ESTIMATE_H_
#define TROUPE_PARTITION_DISTRIBUTE_STAGE_ESTIMATE_H_

#include <cstdint>
#include <vector>

#include "partition/rewrite/nested_functions.h"
#include "runtime/device/kernel_registry.h"

namespace troupe {

// The arithmetic of each node and the size of each tensor, for one run. It
// steers only choices that cannot change a result. Sizes are floating-point
// numbers, since a graph may declare any.
//
// What the graph leaves open is guessed. A first dimension is the batch's rows,
// any other is 128, and a loop has as many rounds as a list that it is given
// has items, or else 32. A conditional takes its costliest branch.
class Estimate {
 public:
  // `functions` has the bodies that a plan has built, if the graph is a plan's.
  static absl::StatusOr<Estimate> Of(
      const Graph& graph, int64_t rows, const KernelRegistry& kernels,
      const NestedFunctions* functions = nullptr);

  // Multiplications and additions, each counted once.
  double flops(const Node& node) const { return nodes_[node.id].flops; }
  // In the time that a large product takes for one flop.
  double time(const Node& node) const { return nodes_[node.id].time; }

  double elements(Output tensor) const { return Of(tensor).elements; }
  double bytes(Output tensor) const;
  bool is_scalar(Output tensor) const { return Of(tensor).is_scalar; }

 private:
  class Walk;

  struct OfTensor {
    double elements = 0;
    bool is_scalar = false;
  };
  struct OfNode {
    double flops = 0;
    double time = 0;
    std::vector<OfTensor> outputs;
  };

  const OfTensor& Of(Output tensor) const {
    return nodes_[tensor.node->id].outputs[tensor.index];
  }

  std::vector<OfNode> nodes_;  // By id.
};

// Whether the node's outputs take no memory and no time of their own.
bool OnlyPointsAtValues(const Node& node);

// What a variable or a large constant declares. It is zero for any other node,
// and if the shape is open.
double StateBytes(const Node& node);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_STAGE_ESTIMATE_H_
