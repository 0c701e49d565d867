#ifndef TROUPE_RUNTIME_GRAPH_NODE_EVALUATOR_H_
#define TROUPE_RUNTIME_GRAPH_NODE_EVALUATOR_H_

#include <vector>

#include "runtime/device/file_access.h"
#include "runtime/device/kernel_registry.h"
#include "runtime/device/resource.h"
#include "runtime/graph/graph.h"

namespace troupe {

// Runs single nodes' kernels on the calling thread, on a device of its own,
// where they can reach no file and no session's state. One thread at a time may
// use it.
class NodeEvaluator {
 public:
  // A node that needs more than `scratch_bytes` fails.
  NodeEvaluator(const KernelRegistry& kernels, int64_t scratch_bytes)
      : device_(kernels, {.memory_limit = scratch_bytes}) {}

  // The outputs lie in the scratch memory, so clone those that are kept.
  absl::StatusOr<std::vector<Tensor>> Evaluate(const Node& node,
                                               std::vector<Tensor> inputs);

 private:
  CpuDevice device_;
  ResourceStore resources_;
  FileAccess no_files_{std::vector<std::string>()};
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_NODE_EVALUATOR_H_
