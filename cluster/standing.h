// The processes of a standing cluster. Each function returns when the cluster
// is shut down or `stop` is cancelled.
#ifndef TROUPE_CLUSTER_STANDING_H_
#define TROUPE_CLUSTER_STANDING_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cluster/cluster_options.h"
#include "runtime/core/cancellation.h"

namespace troupe {

struct MasterProcessOptions {
  ClusterOptions common;
  std::string listen = "127.0.0.1:7400";
};

// `on_listening` is given the "troupe://" address.
absl::Status RunMaster(
    const MasterProcessOptions& options, CancellationToken& stop,
    const std::function<absl::Status(const std::string&)>& on_listening);

struct WorkerProcessOptions {
  ClusterOptions common;
  std::string master;  // A "troupe://" address.
  std::string listen = "127.0.0.1:0";
  std::string job = "worker";
  std::optional<int> task;  // Unset: the first that is free, or the MPI rank.
  int devices = 1;
  bool use_mpi = false;  // Tensors between workers go by MPI.
};

absl::Status RunWorker(const WorkerProcessOptions& options,
                       CancellationToken& stop);

struct UpOptions {
  MasterProcessOptions master;
  int workers = 1;
  bool use_mpi = false;
};

// A master in this process and workers in its children. `on_ready` is given the
// address once all have joined.
absl::Status RunUp(const UpOptions& options, CancellationToken& stop,
                   const std::function<void(const std::string&)>& on_ready);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_STANDING_H_
