#ifndef TROUPE_PARTITION_REWRITE_SUPPORT_H_
#define TROUPE_PARTITION_REWRITE_SUPPORT_H_

#include <map>
#include <set>
#include <string>

#include "runtime/device/kernel_registry.h"
#include "runtime/graph/graph.h"

namespace troupe {

// Gathers what Troupe cannot run in some graphs, to report it all at once. One
// thread at a time may use it.
class SupportCheck {
 public:
  explicit SupportCheck(const KernelRegistry& kernels) : kernels_(kernels) {}

  void Add(const Graph& graph);

  // UNIMPLEMENTED, listing every missing op and unknown attribute, or else the
  // error of a call that could not be inlined.
  absl::Status status() const;

  // Each with a node that uses it.
  const std::map<std::string, std::string>& missing_ops() const {
    return missing_ops_;
  }

 private:
  const KernelRegistry& kernels_;
  std::map<std::string, std::string> missing_ops_;
  std::map<std::string, std::string> refused_attrs_;
  absl::Status refusal_;
};

}  // namespace troupe

#endif  // TROUPE_PARTITION_REWRITE_SUPPORT_H_
