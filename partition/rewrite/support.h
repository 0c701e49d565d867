#ifndef TROUPE_PARTITION_REWRITE_SUPPORT_H_
#define TROUPE_PARTITION_REWRITE_SUPPORT_H_

#include <functional>
#include <map>
#include <string>
#include <utility>

#include "runtime/device/kernel_registry.h"
#include "runtime/graph/graph.h"

namespace troupe {

// Gathers what Troupe cannot run in some graphs, to report it all at once. One
// thread at a time may use it.
class SupportCheck {
 public:
  // Says why a node's kernel would refuse it, if it would.
  using NodeCheck = std::function<absl::Status(const Node&)>;

  // A callable is made without `check_node`, since a run may never reach a node
  // that its kernel refuses.
  explicit SupportCheck(const KernelRegistry& kernels,
                        NodeCheck check_node = nullptr)
      : kernels_(kernels), check_node_(std::move(check_node)) {}

  void Add(const Graph& graph);

  // UNIMPLEMENTED, listing every missing op, unknown attribute and node that
  // `check_node` refused, or else the error of a call that could not be
  // inlined.
  absl::Status status() const;

  // Each with a node that uses it.
  const std::map<std::string, std::string>& missing_ops() const {
    return missing_ops_;
  }

 private:
  // False if the node has an attribute that is refused.
  bool AddAttributes(const Node& node);

  const KernelRegistry& kernels_;
  const NodeCheck check_node_;
  std::map<std::string, std::string> missing_ops_;
  std::map<std::string, std::string> refused_attrs_;
  // A node for each op and reason.
  std::map<std::pair<std::string, std::string>, std::string> refused_nodes_;
  absl::Status refusal_;
};

}  // namespace troupe

#endif  // TROUPE_PARTITION_REWRITE_SUPPORT_H_
