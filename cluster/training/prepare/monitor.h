#ifndef TROUPE_CLUSTER_TRAINING_PREPARE_MONITOR_H_
#define TROUPE_CLUSTER_TRAINING_PREPARE_MONITOR_H_

#include <cmath>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/job.pb.h"

namespace troupe {

// The figure by which a job's validations, and a sweep's trials, are compared.
struct Monitor {
  // By more than `margin`. Any number is better than NaN.
  bool IsBetter(double value, double than, double margin = 0) const {
    if (std::isnan(than)) return !std::isnan(value);
    return maximize ? value > than + margin : value < than - margin;
  }

  std::string figure;  // Empty if there is nothing to compare.
  bool maximize = false;
};

// What the job asks for, or else the loss. `figures` are the names of what its
// `evaluate` gives, or its `train` if it has none.
absl::StatusOr<Monitor> ChooseMonitor(const pb::Job& job,
                                      const std::vector<std::string>& figures);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_PREPARE_MONITOR_H_
