#ifndef TROUPE_PARTITION_OPTIMIZE_FOLD_H_
#define TROUPE_PARTITION_OPTIMIZE_FOLD_H_

#include <optional>
#include <vector>

#include "runtime/graph/node_evaluator.h"

namespace troupe {

// Computes nodes whose inputs are all constants. One thread at a time may use
// it.
class ConstantFolder {
 public:
  // All that it gives for the nodes of `graph` stays in proportion to that.
  ConstantFolder(const KernelRegistry& kernels, const Graph& graph);

  // The node's outputs; nothing if an input is not constant, if they would make
  // the plan much larger, or if the node fails, which is for its run to report.
  std::optional<std::vector<Tensor>> Fold(const Node& node);
  // The same, for given values of its inputs.
  std::optional<std::vector<Tensor>> Fold(const Node& node,
                                          const std::vector<Tensor>& inputs);

 private:
  int64_t budget_;  // In bytes.
  NodeEvaluator evaluator_;
};

}  // namespace troupe

#endif  // TROUPE_PARTITION_OPTIMIZE_FOLD_H_
