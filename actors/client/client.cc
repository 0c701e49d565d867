#include "actors/client/client.h"

#include <algorithm>
#include <thread>

#include "actors/host.h"

namespace troupe {

namespace {

constexpr std::chrono::minutes kTimeToShutDown{2};
constexpr std::chrono::milliseconds kShutDownCheckInterval{2};

}  // namespace

Client::Client(Host& host, Endpoint master)
    : Actor(host),
      master_(master),
      steps_(endpoint(), host.router(), host.steps()) {}

absl::StatusOr<pb::Reply> Client::CallMaster(const pb::Request& request,
                                             Clock::duration timeout) {
  absl::StatusOr<pb::Reply> reply = Call(master_, request, timeout);
  if (!reply.ok() && !host().router().HasRoute(HostOf(master_)))
    return Annotate(reply.status(), "the cluster's master is lost");
  return reply;
}

absl::StatusOr<ClusterStatus> Client::GetStatus() {
  pb::Request request;
  request.mutable_get_status();
  TROUPE_ASSIGN_OR_RETURN(const pb::Reply reply, CallMaster(request));
  const pb::ClusterStatus& proto = reply.status();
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
  pb::Request request;
  request.mutable_shut_down();
  TROUPE_RETURN_IF_ERROR(CallMaster(request).status());
  const Router& router = host().router();
  const Clock::time_point deadline = Clock::now() + kTimeToShutDown;
  while (HostOf(master_) != router.host() && router.HasRoute(HostOf(master_))) {
    if (Clock::now() >= deadline)
      return DeadlineExceeded(
          "the master agreed to shut down, but is still running");
    std::this_thread::sleep_for(kShutDownCheckInterval);
  }
  return absl::OkStatus();
}

absl::StatusOr<pb::Reply> Client::GetQuickStatus() {
  pb::Request request;
  request.mutable_get_status()->set_skip_workers(true);
  return CallMaster(request, std::chrono::milliseconds(500));
}

absl::Status Client::CheckMaster() {
  const absl::Status status = GetQuickStatus().status();
  return absl::IsUnavailable(status) ? status : absl::OkStatus();
}

bool Client::WasReplaced(const StepPeer& worker) {
  const absl::StatusOr<pb::Reply> reply = GetQuickStatus();
  if (!reply.ok()) return false;
  // A lost worker stays listed until then.
  const auto& listed = reply->status().worker();
  return std::none_of(listed.begin(), listed.end(),
                      [&](const pb::WorkerStatus& other) {
                        return other.ref().endpoint() == worker.endpoint;
                      });
}

}  // namespace troupe
