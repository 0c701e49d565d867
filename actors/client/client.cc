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
    : ActorOf(host), master_(master), steps_(endpoint(), host.ForSteps()) {}

void Client::OnStart() {
  log().Info("is connected to master ", ActorId(master_.endpoint));
}

void Client::OnHostLost(HostId host, const absl::Status& reason) {
  if (host == HostOf(master_.endpoint)) {
    log().Warning("the master is lost: ", reason.message());
  } else {
    log().Debug("has no connection to ", ActorId(host),
                " any more: ", reason.message());
  }
}

void Client::OnStop() { log().Info("is closed"); }

absl::StatusOr<pb::PlanHold> Client::MakeCallable(
    pb::MakeCallableRequest request, const Patience& patience) {
  request.set_ticket(++last_ticket_);
  absl::StatusOr<pb::PlanHold> hold =
      CallWithin(patience, master_, request, [this](const auto& late) {
        if (late.ok()) ReleaseLater(late->handle());
      });
  if (hold.ok()) {
    log().Debug("holds plan ", hold->plan(), " of session ", request.session(),
                " as callable ", hold->handle());
    return hold;
  }
  if (patience.Check().ok()) return Explained(std::move(hold));
  log().Info("abandons a compile in session ", request.session(), ": ",
             hold.status().message());
  pb::AbandonCompileRequest abandon;
  abandon.set_ticket(request.ticket());
  Post([this, abandon] { Ask(master_, abandon, [](const auto& /*done*/) {}); });
  return Annotate(hold.status(), "while compiling");
}

void Client::ReleaseLater(uint64_t handle) {
  pb::ReleaseRequest release;
  release.set_handle(handle);
  Post([this, release] { Ask(master_, release, [](const auto& /*done*/) {}); });
}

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
      .published = {proto.published().begin(), proto.published().end()},
      .published_lost = {proto.published_lost().begin(),
                         proto.published_lost().end()}};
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
         {worker.waiting().begin(), worker.waiting().end()},
         worker.description().kind(),
         worker.description().is_accelerator(),
         worker.description().memory_bytes(),
         worker.bytes_to_device(),
         worker.bytes_from_device()});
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
