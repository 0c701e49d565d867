// A master, and the worker processes that it keeps running.

#include <unistd.h>

#include <csignal>
#include <set>
#include <utility>

#include "cluster/launch/child_process.h"
#include "cluster/launch/cluster_name.h"
#include "cluster/standing/master_process.h"
#include "partition/place/device_name.h"

namespace troupe {
namespace {

constexpr std::chrono::milliseconds kStartingInterval{5};
constexpr std::chrono::milliseconds kWatchInterval{100};
constexpr std::chrono::seconds kRollCallInterval{1};
constexpr std::chrono::minutes kTimeToJoin{2};
// A lost worker that wakes joins again by itself, and has so many failure
// timeouts for that.
constexpr int kTimeoutsToRejoin = 3;
constexpr std::chrono::seconds kTimeToExit{3};
// Keeps a worker that cannot start from taking the machine.
constexpr std::chrono::seconds kTimeBetweenStarts{1};

struct Child {
  absl::Status Start() {
    started = Clock::now();
    has_joined = false;
    absence = {};
    TROUPE_ASSIGN_OR_RETURN(process, ChildProcess::Start(command, end_signal));
    return absl::OkStatus();
  }

  std::string name;
  std::vector<std::string> command;
  int end_signal = SIGKILL;
  int first_task = 0;
  int tasks = 1;
  Clock::time_point started;
  bool has_joined = false;
  Clock::duration absence{};  // Since all its workers were last ready.
  std::unique_ptr<ChildProcess> process;
};

// One mpirun, which needs a signal that lets it end its ranks.
Child MpiLauncher(int ranks, const std::vector<std::string>& worker_command) {
  // Open MPI 4, Open MPI 5 and MPICH share hardly a flag, but each passes over
  // the others' variables.
  std::vector<std::string> command = {
      "env",
      "OMPI_ALLOW_RUN_AS_ROOT=1",
      "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
      "OMPI_MCA_odls_base_sigkill_timeout=0",
      "OMPI_MCA_rmaps_base_oversubscribe=1",
      "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
      "mpirun",
      "-np",
      absl::StrCat(ranks),
      "--bind-to",
      "none"};
  command.insert(command.end(), worker_command.begin(), worker_command.end());
  command.emplace_back("--mpi");
  return {.name = "mpirun",
          .command = std::move(command),
          .end_signal = SIGTERM,
          .tasks = ranks};
}

std::vector<Child> PlanChildren(const UpOptions& options,
                                const NetworkAddress& master) {
  std::vector<std::string> command = options.worker_command;
  command.insert(command.end(), {"--join", master.ToString(), "--listen",
                                 NetworkAddress{master.host, 0}.ToString()});
  std::vector<Child> children;
  if (options.use_mpi) {
    children.push_back(MpiLauncher(options.workers, command));
    return children;
  }
  for (int task = 0; task < options.workers; ++task) {
    children.push_back({.name = absl::StrCat("worker ", task),
                        .command = command,
                        .first_task = task});
    children.back().command.push_back(absl::StrCat("--task=", task));
    children.back().command.push_back(absl::StrCat("--local-rank=", task));
    children.back().command.push_back(
        absl::StrCat("--local-ranks=", options.workers));
  }
  return children;
}

// Returns whether all joined, and not that the cluster was dismissed first.
absl::StatusOr<bool> AwaitJoining(MasterProcess& master, int workers,
                                  std::vector<Child>& children) {
  const Clock::time_point deadline = Clock::now() + kTimeToJoin;
  while (std::ssize(master.ReadyWorkers()) < workers) {
    if (master.dismissal().WaitFor(kStartingInterval)) return false;
    for (Child& child : children) {
      if (const auto& ending = child.process->Ending())
        return Unavailable(child.name, " ", *ending,
                           " before the cluster was ready");
    }
    if (Clock::now() >= deadline)
      return DeadlineExceeded("only ", std::ssize(master.ReadyWorkers()),
                              " of ", workers, " workers joined in time");
  }
  return true;
}

void RestartIfEnded(Child& child, const Log& log) {
  const auto& ending = child.process->Ending();
  if (!ending || Clock::now() < child.started + kTimeBetweenStarts) return;
  log.Warning(child.name, " ", *ending, "; starting it again");
  if (const absl::Status status = child.Start(); !status.ok())
    log.Error(status.message());
}

bool HasAllReady(const Child& child, const std::set<std::string>& ready) {
  for (int task = child.first_task; task < child.first_task + child.tasks;
       ++task) {
    if (!ready.contains(DeviceName{"worker", 0, task, "CPU", 0}.ToString()))
      return false;
  }
  return true;
}

void EndThoseThatStayAway(MasterProcess& master, std::vector<Child>& children,
                          const UpOptions& options) {
  const std::set<std::string> ready = master.ReadyWorkers();
  const Clock::duration patience =
      kTimeoutsToRejoin * options.common.failure_timeout;
  for (Child& child : children) {
    if (HasAllReady(child, ready)) {
      child.has_joined = true;
      child.absence = {};
      continue;
    }
    // Counted, not timed, since this process too may have been stopped.
    child.absence += kRollCallInterval;
    if (child.absence > (child.has_joined ? patience : kTimeToJoin) &&
        !child.process->Ending()) {
      master.log().Warning(child.name,
                           " is lost and has not come back; ending it");
      child.process->End();
    }
  }
}

}  // namespace

absl::Status RunUp(const UpOptions& options, CancellationToken& stop) {
  if (options.workers < 1 || options.workers > ClusterName::kMaxLocalWorkers) {
    return InvalidArgument("--workers must be from 1 to ",
                           ClusterName::kMaxLocalWorkers);
  }
  TROUPE_ASSIGN_OR_RETURN(const std::unique_ptr<MasterProcess> master,
                          MasterProcess::Start(options, stop, options.workers));
  std::vector<Child> children = PlanChildren(options, master->listening());
  for (Child& child : children) TROUPE_RETURN_IF_ERROR(child.Start());
  TROUPE_ASSIGN_OR_RETURN(const bool ready,
                          AwaitJoining(*master, options.workers, children));
  if (!ready) return absl::OkStatus();
  options.on_ready(master->address());

  Clock::time_point next_roll_call;
  do {
    if (Clock::now() >= next_roll_call) {
      EndThoseThatStayAway(*master, children, options);
      next_roll_call = Clock::now() + kRollCallInterval;
    }
    for (Child& child : children) RestartIfEnded(child, master->log());
  } while (!master->dismissal().WaitFor(kWatchInterval));
  if (stop.cancelled()) master->log().Info("stopping on a signal");
  master->DismissWorkers();
  const Clock::time_point deadline = Clock::now() + kTimeToExit;
  for (Child& child : children) child.process->WaitUntil(deadline);
  return absl::OkStatus();
}

}  // namespace troupe
