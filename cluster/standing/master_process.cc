#include "cluster/standing/master_process.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <thread>
#include <utility>

#include "actors/master/master.h"
#include "cluster/jobs/job_queue.h"
#include "cluster/launch/credentials.h"

namespace troupe {
namespace {

constexpr char kDefaultListen[] = "127.0.0.1:7400";
constexpr std::chrono::seconds kTimeToLeave{2};
constexpr std::chrono::milliseconds kLeavingInterval{5};

Client& SpawnMasterAndClient(Host& host, const MasterProcessOptions& options,
                             const std::shared_ptr<Dismissal>& dismissal) {
  const Master& master = host.Spawn<Master>(Master::Options{
      .ops = OpsOf(options.common),
      .on_shut_down = [dismissal] { dismissal->Give(absl::OkStatus()); },
      .has_job_queue = true});
  return host.Spawn<Client>(master.address());
}

}  // namespace

MasterProcess::MasterProcess(const MasterProcessOptions& options,
                             const Host::Options& host_options,
                             CancellationToken& stop)
    : dismiss_on_cancel_(stop, dismissal_),
      log_(host_options.log.Named(absl::StrCat("process ", getpid()))),
      host_(host_options),
      client_(SpawnMasterAndClient(host_, options, dismissal_)) {}

MasterProcess::~MasterProcess() { StopJobs(); }

// Each of a job's waits has a deadline, so this one ends; a save may be long.
void MasterProcess::StopJobs() {
  while (absl::IsDeadlineExceeded(
      client_.CallQueue(pb::StopJobsRequest()).status())) {
  }
}

absl::StatusOr<std::unique_ptr<MasterProcess>> MasterProcess::Start(
    const MasterProcessOptions& options, CancellationToken& stop,
    int fixed_workers) {
  TROUPE_RETURN_IF_ERROR(CheckProcessor());
  TROUPE_ASSIGN_OR_RETURN(
      const NetworkAddress wanted,
      NetworkAddress::Parse(options.listen.empty() ? kDefaultListen
                                                   : options.listen));
  TROUPE_ASSIGN_OR_RETURN(
      Host::Options host_options,
      HostOptions(options.common, /*with_network=*/true, 1, "info"));
  TROUPE_ASSIGN_OR_RETURN(host_options.tls,
                          LoadCredentials(options.common, IfMissing::kMake));
  TROUPE_ASSIGN_OR_RETURN(const std::vector<std::string> allowed_folders,
                          ResolveFolders(options.allowed_folders));
  TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<JobFiles> files,
                          JobFiles::Open(options.state_folder));
  std::unique_ptr<MasterProcess> process(
      new MasterProcess(options, host_options, stop));
  process->host_.Spawn<JobQueue>(
      process->client_, std::move(files),
      JobQueue::Options{allowed_folders, fixed_workers});
  TROUPE_ASSIGN_OR_RETURN(process->listening_,
                          process->host_.network()->Listen(wanted));
  process->log_.Info("the master listens at ", process->address());
  return process;
}

std::string MasterProcess::address() const {
  NetworkAddress address = listening_;
  std::array<char, HOST_NAME_MAX + 1> name{};
  if (address.IsWildcard() && gethostname(name.data(), HOST_NAME_MAX) == 0)
    address.host = name.data();
  return "troupe://" + address.ToString();
}

std::set<std::string> MasterProcess::ReadyWorkers() {
  const pb::ClusterStatus members =
      client_.CallMaster(pb::MembersRequest()).value_or(pb::ClusterStatus());
  std::set<std::string> devices;
  for (const pb::WorkerStatus& worker : members.worker()) {
    if (!worker.lost()) devices.insert(worker.ref().device());
  }
  return devices;
}

void MasterProcess::DismissWorkers() {
  StopJobs();
  client_.CallMaster(pb::ShutDownRequest(), kTimeToLeave).IgnoreError();
  AwaitWorkersLeaving();
}

void MasterProcess::AwaitWorkersLeaving() {
  const Clock::time_point deadline = Clock::now() + kTimeToLeave;
  while (!ReadyWorkers().empty() && Clock::now() < deadline)
    std::this_thread::sleep_for(kLeavingInterval);
}

// A master that is merely stopped leaves its workers waiting for the next one.
absl::Status RunMaster(const MasterProcessOptions& options,
                       CancellationToken& stop) {
  TROUPE_ASSIGN_OR_RETURN(const std::unique_ptr<MasterProcess> master,
                          MasterProcess::Start(options, stop));
  options.on_ready(master->address());
  TROUPE_RETURN_IF_ERROR(master->dismissal().Wait());
  if (stop.cancelled()) {
    master->log().Info(
        "stopping on a signal; the workers wait for the next master");
  } else {
    master->AwaitWorkersLeaving();
  }
  return absl::OkStatus();
}

}  // namespace troupe
