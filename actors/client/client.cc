#include "actors/client/client.h"

#include <algorithm>
#include <thread>

#include "actors/host.h"

namespace troupe {

namespace {

constexpr std::chrono::minutes kTimeToShutDown{2};
constexpr std::chrono::milliseconds kShutDownCheckInterval{2};
// For questions that only improve the message of an error.
constexpr std::chrono::milliseconds kTimeToDiagnose{500};

}  // namespace

Client::Client(Host& host, Address<MasterProtocol> master)
    : ActorOf(host),
      master_(master),
      steps_(endpoint(), host.router(), host.steps()) {}

bool Client::HasMaster() const {
  return host().router().HasRoute(HostOf(master_.endpoint));
}

absl::StatusOr<ClusterStatus> Client::GetStatus() {
  TROUPE_ASSIGN_OR_RETURN(const pb::ClusterStatus proto,
                          CallMaster(pb::StatusRequest()));
  ClusterStatus status = {
      .master_pid = proto.master_pid(),
      .sessions = proto.sessions(),
      .plans = proto.plans(),
      .published = {proto.published().begin(), proto.published().end()}};
  for (const pb::WorkerStatus& worker : proto.worker()) {
    status.workers.push_back(
        {worker.ref().device(),
         worker.pid(),
         worker.lost()     ? "LOST"
         : worker.silent() ? "SILENT"
                           : "READY",
         worker.plans(),
         worker.bytes_in_use(),
         worker.in_process_bytes_sent(),
         worker.actor_bytes_sent(),
         worker.mpi_bytes_sent(),
         {worker.waiting().begin(), worker.waiting().end()}});
  }
  return status;
}

absl::Status Client::ShutDownCluster() {
  TROUPE_RETURN_IF_ERROR(CallMaster(pb::ShutDownRequest()).status());
  const Clock::time_point deadline = Clock::now() + kTimeToShutDown;
  while (HostOf(master_.endpoint) != HostOf(endpoint()) && HasMaster()) {
    if (Clock::now() >= deadline)
      return DeadlineExceeded(
          "the master agreed to shut down, but is still running");
    std::this_thread::sleep_for(kShutDownCheckInterval);
  }
  return absl::OkStatus();
}

absl::Status Client::CheckMaster() {
  const absl::Status status =
      CallMaster(pb::MembersRequest(), kTimeToDiagnose).status();
  return absl::IsUnavailable(status) ? status : absl::OkStatus();
}

bool Client::WasReplaced(const StepPeer& worker) {
  const absl::StatusOr<pb::ClusterStatus> reply =
      CallMaster(pb::MembersRequest(), kTimeToDiagnose);
  if (!reply.ok()) return false;
  // A lost worker stays listed until then.
  const auto& listed = reply->worker();
  return std::none_of(listed.begin(), listed.end(),
                      [&](const pb::WorkerStatus& other) {
                        return other.ref().endpoint() == worker.endpoint;
                      });
}

}  // namespace troupe
