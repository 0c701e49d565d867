// The process of a standing cluster's worker.

#include <unistd.h>

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/strip.h"
#include "cluster/launch/cluster_name.h"
#include "cluster/launch/credentials.h"
#include "cluster/launch/worker_group.h"
#include "cluster/mpi/mpi_membership.h"
#include "cluster/standing/standing.h"
#include "runtime/core/status.h"
#include "runtime/device/machine.h"

namespace troupe {
namespace {

constexpr std::chrono::milliseconds kRetryInterval{250};

class WorkerProcess {
 public:
  WorkerProcess(const WorkerProcessOptions& options, CancellationToken& stop)
      : options_(options), stop_(stop) {}

  absl::Status Run() {
    TROUPE_RETURN_IF_ERROR(CheckProcessor());
    TROUPE_ASSIGN_OR_RETURN(
        master_, NetworkAddress::Parse(absl::StripSuffix(
                     absl::StripPrefix(options_.master, "troupe://"), "/")));
    group_ = {.job = options_.job,
              .task = options_.task,
              .devices = options_.devices.value_or(1)};
    TROUPE_RETURN_IF_ERROR(TakeShareOfMachine());
    TROUPE_ASSIGN_OR_RETURN(group_.allowed_folders,
                            ResolveFolders(options_.allowed_folders));
    if (!options_.use_mpi) TROUPE_RETURN_IF_ERROR(OpenDevices());
    TROUPE_ASSIGN_OR_RETURN(host_options_,
                            HostOptions(options_.common, /*with_network=*/true,
                                        group_.devices, "info"));
    log_ = host_options_.log.Named(absl::StrCat("process ", getpid()));
    TROUPE_ASSIGN_OR_RETURN(host_options_.tls,
                            LoadCredentials(options_.common, IfMissing::kMake));
    return options_.use_mpi ? RunAsRank() : RunAlone();
  }

 private:
  absl::Status TakeShareOfMachine() {
    constexpr int kMost = ClusterName::kMaxLocalWorkers;
    if (options_.local_ranks < 1 || options_.local_ranks > kMost)
      return InvalidArgument("--local-ranks must be from 1 to ", kMost);
    const MachineLimits own = MachineLimits::OfThisProcess();
    const MachineShare share =
        ShareOf(own, std::vector(options_.local_ranks, own));
    group_.cores = share.cores;
    // Going over a cgroup's limit has the kernel kill one of them. Without one,
    // a worker may well hold more than the others.
    if (own.memory_limit.most > 0) group_.memory_bytes = share.memory_bytes;
    return absl::OkStatus();
  }

  // Once for all incarnations, and before the master is awaited, so that a
  // missing plug-in shows at once.
  absl::Status OpenDevices() {
    const std::optional<int> rank = options_.local_rank;
    constexpr int kMost = ClusterName::kMaxLocalWorkers;
    if (rank && (*rank < 0 || *rank >= kMost))
      return InvalidArgument("--local-rank must be from 0 to ", kMost - 1);
    TROUPE_ASSIGN_OR_RETURN(
        group_.source,
        DeviceSource::Open(options_.common.device,
                           group_.devices == 1 ? rank : std::nullopt));
    if (!rank && !options_.devices)
      group_.devices = group_.source.usual_workers();
    group_.first_number = rank.value_or(0) * group_.devices;
    return absl::OkStatus();
  }

  absl::Status RunAlone() {
    while (!stop_.cancelled()) {
      Host host(host_options_);
      const absl::Status end = Live(host);
      if (!IsWorthRetrying(end)) return end;
      Pause(end);
    }
    return absl::OkStatus();
  }

  absl::Status RunAsRank() {
    TROUPE_ASSIGN_OR_RETURN(const MpiRanks ranks, MpiRanks::Join(nullptr));
    TROUPE_RETURN_IF_ERROR(
        OpenDevicesOfRank(ranks, options_.common.device, group_));
    Host host(host_options_);
    MpiMembership mpi(ranks, host, options_.common.transfer_limits,
                      options_.common.failure_timeout);
    group_.task = options_.task.value_or(0) + ranks.rank();
    absl::Status end = Live(host);
    if (!end.ok()) mpi.Abandon();
    return end;
  }

  // One incarnation, from finding the master to being dismissed or losing it.
  absl::Status Live(Host& host) {
    group_.dismissal = std::make_shared<Dismissal>();
    const DismissOnCancel dismiss_on_cancel(stop_, group_.dismissal);
    const uint64_t subscription =
        stop_.Subscribe([&host] { host.network()->StopConnecting(); });
    const absl::Cleanup unsubscribe = [&] { stop_.Unsubscribe(subscription); };
    absl::StatusOr<HostId> master;
    while (absl::IsUnavailable((master = host.Dial(master_)).status())) {
      if (stop_.cancelled()) return absl::OkStatus();
      Pause(master.status());
    }
    TROUPE_RETURN_IF_ERROR(master.status());
    TROUPE_ASSIGN_OR_RETURN(group_.address, Listen(host));
    TROUPE_RETURN_IF_ERROR(
        StartWorkers(host, MasterOn(*master), group_, options_.common)
            .status());
    last_reason_ = absl::OkStatus();
    task_taken_since_.reset();
    return group_.dismissal->Wait();
  }

  // Returns the address by which others reach this process.
  absl::StatusOr<std::string> Listen(Host& host) const {
    TROUPE_ASSIGN_OR_RETURN(const NetworkAddress local, master_.LocalEnd());
    NetworkAddress address = local;
    if (!options_.listen.empty()) {
      TROUPE_ASSIGN_OR_RETURN(address, NetworkAddress::Parse(options_.listen));
    }
    TROUPE_ASSIGN_OR_RETURN(address, host.network()->Listen(address));
    if (address.IsWildcard() && !local.IsLoopback()) address.host = local.host;
    return address.ToString();
  }

  // The master may not yet have noticed the loss of the task's last holder.
  bool IsWorthRetrying(const absl::Status& end) {
    if (!absl::IsAlreadyExists(end)) return absl::IsUnavailable(end);
    if (!task_taken_since_) task_taken_since_ = Clock::now();
    return Clock::now() <
           *task_taken_since_ + 2 * options_.common.failure_timeout;
  }

  void Pause(const absl::Status& reason) {
    if (std::exchange(last_reason_, reason) != reason)
      log_.Warning(reason.message(), "; trying again");
    const auto pause = std::make_shared<Dismissal>();
    const DismissOnCancel dismiss_on_cancel(stop_, pause);
    pause->WaitFor(kRetryInterval);
  }

  const WorkerProcessOptions& options_;
  CancellationToken& stop_;
  NetworkAddress master_;
  Host::Options host_options_;
  WorkerGroup group_;
  std::optional<Clock::time_point> task_taken_since_;
  Log log_;
  absl::Status last_reason_;  // For a pause, so that it is logged only once.
};

}  // namespace

absl::Status RunWorker(const WorkerProcessOptions& options,
                       CancellationToken& stop) {
  return WorkerProcess(options, stop).Run();
}

}  // namespace troupe
