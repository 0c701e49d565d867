// What accelerators would make of a plan, worked out without running it.
#ifndef TROUPE_RUNTIME_STABLEHLO_GROUP_PREVIEW_H_
#define TROUPE_RUNTIME_STABLEHLO_GROUP_PREVIEW_H_

#include <string>
#include <vector>

#include "runtime/stablehlo/translate.h"

namespace troupe::hlo {

struct PartitionToPreview {
  Graph graph;
  Functions functions;
  bool is_on_accelerator = false;
};

struct PartitionPreview {
  struct Group {
    std::string name;
    int nodes = 0;
    // If not, only a run knows its inputs' shapes, and may yet divide it.
    bool is_translated = false;
    std::string module;  // Empty if it has nothing to compute.
  };
  struct HostNode {
    std::string name;
    std::string op;
    std::string reason;
  };

  std::vector<Group> groups;
  std::vector<HostNode> on_host;
};

// A feed whose first dimension is open is taken to have `rows`. The bodies of
// the loops and branches that the host runs are not looked into.
absl::StatusOr<std::vector<PartitionPreview>> Preview(
    const std::vector<PartitionToPreview>& partitions, int64_t rows,
    const KernelRegistry& kernels, const std::string& platform);

}  // namespace troupe::hlo

#endif  // TROUPE_RUNTIME_STABLEHLO_GROUP_PREVIEW_H_
