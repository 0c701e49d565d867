#ifndef TROUPE_CLUSTER_LAUNCH_WORKER_GROUP_H_
#define TROUPE_CLUSTER_LAUNCH_WORKER_GROUP_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "actors/host.h"
#include "actors/protocols.h"
#include "cluster/launch/cluster_options.h"
#include "cluster/launch/device_source.h"
#include "cluster/launch/dismissal.h"
#include "cluster/mpi/mpi_ranks.h"

namespace troupe {

// The workers of one task.
struct WorkerGroup {
  std::string job = "worker";
  std::optional<int> task;  // Unset: the first that is free.
  int devices = 1;
  int cores = 1;  // To share among them, unless the options give `threads`.
  // What each may use, unless the options give a limit. Zero: the process's.
  int64_t memory_bytes = 0;
  std::string address;  // Where the host listens, if it does.
  std::optional<std::vector<std::string>> allowed_folders;
  std::shared_ptr<Dismissal> dismissal;  // May be null.
  DeviceSource source;                   // Unless the options have a factory.
  int first_number = 0;  // Of its workers, among those of the machine.
};

// Collective. Gives `group` the cores, memory and devices that its place among
// its machine's ranks entitles it to. A rank without a `choice` takes rank 0's.
// If one fails, all do, with its error.
absl::Status OpenDevicesOfRank(const MpiRanks& ranks, const std::string& choice,
                               WorkerGroup& group);

// Spawns the workers on `host` and joins them to `master`. Returns their names.
absl::StatusOr<std::vector<std::string>> StartWorkers(
    Host& host, Address<MasterProtocol> master, const WorkerGroup& group,
    const ClusterOptions& options);

// It is at the options' level, or TROUPE_LOG_LEVEL's, or else at `usual_level`.
absl::StatusOr<Log> OpenLog(const ClusterOptions& options,
                            absl::string_view usual_level);

// With such a log.
absl::StatusOr<Host::Options> HostOptions(
    const ClusterOptions& options, bool with_network, int devices,
    absl::string_view usual_log_level = "off");

// The options' custom ops, or else only the built-in ones.
std::shared_ptr<const CustomOps> OpsOf(const ClusterOptions& options);

// The real paths of --allow-path's folders, or else of the working one.
absl::StatusOr<std::vector<std::string>> ResolveFolders(
    std::vector<std::string> folders);

// UNIMPLEMENTED, with the remedy, if the kernels need instructions that this
// processor lacks.
absl::Status CheckProcessor();

}  // namespace troupe

#endif  // TROUPE_CLUSTER_LAUNCH_WORKER_GROUP_H_
