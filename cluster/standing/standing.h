// The processes of a standing cluster. Each function returns when the cluster
// is shut down or `stop` is cancelled. They log at "info" unless a level is
// set.
#ifndef TROUPE_CLUSTER_STANDING_STANDING_H_
#define TROUPE_CLUSTER_STANDING_STANDING_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cluster/launch/cluster_options.h"
#include "runtime/core/cancellation.h"

namespace troupe {

struct ProcessOptions {
  ClusterOptions common;
  // "HOST:PORT". Empty: for a master 127.0.0.1:7400; for a worker any port of
  // the interface by which it reaches its master.
  std::string listen;
  // The folders whose files graphs and jobs may touch. Empty: the working one.
  std::vector<std::string> allowed_folders;
};

struct MasterProcessOptions : ProcessOptions {
  std::string state_folder;  // For what must outlast the process.
  // Is given the "troupe://" address once the cluster can be used. Not null.
  std::function<void(const std::string&)> on_ready;
};

absl::Status RunMaster(const MasterProcessOptions& options,
                       CancellationToken& stop);

struct WorkerProcessOptions : ProcessOptions {
  std::string master;  // "troupe://HOST:PORT" or "HOST:PORT".
  std::string job = "worker";
  std::optional<int> task;  // Unset: the first that is free, or the MPI rank.
  // Unset: one for each GPU, or else one. A process with a rank then has one.
  std::optional<int> devices;
  // Its number among the machine's worker processes, which share out the GPUs.
  // MPI's ranks find theirs.
  std::optional<int> local_rank;
  int local_ranks = 1;   // How many of those share the cores and the memory.
  bool use_mpi = false;  // This is a rank, and reaches the others by MPI.
};

// Waits for the master to appear. On losing it, drops all plans and variables
// and joins again; MPI ranks cannot do that one by one, so they fail instead.
absl::Status RunWorker(const WorkerProcessOptions& options,
                       CancellationToken& stop);

struct UpOptions : MasterProcessOptions {
  int workers = 1;
  bool use_mpi = false;
  // Starts a worker, once --join and --listen are added, and --mpi or else
  // --task, --local-rank and --local-ranks.
  std::vector<std::string> worker_command;
};

// A master in this process and workers in its children, which are started again
// if they end or stay lost. It is ready when all have joined.
absl::Status RunUp(const UpOptions& options, CancellationToken& stop);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_STANDING_STANDING_H_
