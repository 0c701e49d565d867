#ifndef TROUPE_CLUSTER_LAUNCH_CLUSTER_NAME_H_
#define TROUPE_CLUSTER_LAUNCH_CLUSTER_NAME_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace troupe {

// The one string that says where work runs.
struct ClusterName {
  enum class Kind { kLocal, kStanding, kMpi, kSlurm };

  static constexpr int kMaxLocalWorkers = 1024;

  // An empty text means TROUPE_CLUSTER, or else "local://". That has a worker
  // for each stage. A `split` other than zero, or a `device` that is not empty,
  // takes the place of the text's.
  static absl::StatusOr<ClusterName> Parse(std::string text, int split = 0,
                                           const std::string& device = "");

  // Whether the text, or else TROUPE_CLUSTER, names a cluster.
  static bool IsGiven(const std::string& text);

  Kind kind = Kind::kLocal;
  std::vector<std::pair<std::string, int>> jobs;  // Local: each job's tasks.
  std::string location;  // HOST:PORT, or a Slurm partition.
  int split = 0;         // Zero if none is given.
  std::string device;    // As ParseDeviceChoice gives it.
  // Local: it has no number, and so may have more workers than `jobs` says.
  bool is_size_open = false;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_LAUNCH_CLUSTER_NAME_H_
