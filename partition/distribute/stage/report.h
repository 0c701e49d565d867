#ifndef TROUPE_PARTITION_DISTRIBUTE_STAGE_REPORT_H_
#define TROUPE_PARTITION_DISTRIBUTE_STAGE_REPORT_H_

#include <map>
#include <string>
#include <vector>

#include "partition/distribute/stage/estimate.h"

namespace troupe {

// The estimate of a plan, for people.
struct PlanReport {
  struct Part {
    double flops = 0;
    double bytes = 0;  // Of its variables and constants.
    // The name scopes of its products and its largest look-ups, in order,
    // without what all have in common.
    std::vector<std::string> layers;
  };

  // `graph` is placed, and not yet optimised or cut.
  static absl::StatusOr<PlanReport> Of(const Graph& graph,
                                       const NestedFunctions& functions,
                                       int64_t rows,
                                       const KernelRegistry& kernels);

  std::map<std::string, Part> parts;           // By device.
  std::map<std::string, double> tensor_bytes;  // By "node:0".
};

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_STAGE_REPORT_H_
