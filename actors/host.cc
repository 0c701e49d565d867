#include "actors/host.h"

#include <algorithm>

#include "actors/actor.h"
#include "actors/network/network_loop.h"
#include "runtime/device/cpu_device.h"

namespace troupe {
namespace {

// Longer than most waits within a step of training, and short enough to cost
// nothing in a cluster that is called now and then.
constexpr std::chrono::microseconds kSpinTime{1000};

constexpr int kMaxBackgroundThreads = 32;

// So that the endless runs of one callable do not hold up those of the others.
constexpr int kSpareRunThreads = 8;

}  // namespace

Host::Host(const Options& options)
    : log_(options.log),
      runtime_(options.with_network),
      steps_({.max_spinning = std::clamp(options.devices, 1, AvailableCores()),
              .spin_time = kSpinTime,
              .watcher = runtime_.network_loop()}),
      background_({.max_spinning = 0, .max_threads = kMaxBackgroundThreads}),
      leased_runs_({.max_spinning = 0,
                    .max_threads = 2 * AvailableCores() + kSpareRunThreads}),
      redialer_(
          [this](const StepPeer& peer) {
            return Reach(peer.endpoint, peer.address);
          },
          background_, timer_) {
  if (options.with_network) {
    network_ = std::make_unique<ActorTransport>(
        runtime_.system(), *runtime_.network_loop(), router_,
        options.transfer_limits, options.failure_timeout, options.tls);
  }
}

void Host::Start(std::shared_ptr<Actor> actor) {
  router_.Attach(actor->endpoint(), actor);
  actor->Post([&state = *actor] { state.OnStart(); });
  actors_.push_back(std::move(actor));
}

StepHost Host::ForSteps() {
  return {router_, steps_, timer_,
          std::bind_front(&Redialer::Redial, &redialer_)};
}

absl::StatusOr<HostId> Host::Dial(const NetworkAddress& master) {
  master_machine_ = master.host;
  return network_->Connect(master, ActorTransport::Role::kMaster);
}

absl::Status Host::CheckNotForked() const {
  if (getpid() == process_) return absl::OkStatus();
  return FailedPrecondition(
      "this process was forked from the one that is connected to the cluster, "
      "and cannot use that connection");
}

absl::Status Host::Reach(Endpoint endpoint, const std::string& address,
                         const Patience& patience) {
  const HostId host = HostOf(endpoint);
  while (!router_.HasRoute(host)) {
    if (network_ == nullptr || address.empty())
      return Unavailable("it cannot be reached");
    // Callers that come meanwhile share one attempt.
    LockGuard lock(reaching_mutex_);
    const auto [entry, is_first] =
        reaching_.try_emplace(host, std::make_shared<Outcome<absl::Status>>());
    const std::shared_ptr<Outcome<absl::Status>> attempt = entry->second;
    lock.unlock();
    if (is_first) {
      absl::Status status = router_.HasRoute(host)
                                ? absl::OkStatus()
                                : Connect(host, address, patience);
      if (!status.ok() && !patience.Check().ok()) status = Cancelled("");
      lock.lock();
      reaching_.erase(host);
      lock.unlock();
      attempt->Give(status);
    }
    // An attempt that its maker gave up says nothing, so the others try again.
    const std::optional<absl::Status> outcome =
        attempt->WaitUntil(patience.deadline, patience.token);
    if (outcome && !absl::IsCancelled(*outcome)) return *outcome;
    TROUPE_RETURN_IF_ERROR(patience.Check());
  }
  return absl::OkStatus();
}

absl::Status Host::Connect(HostId host, const std::string& address,
                           const Patience& patience) {
  TROUPE_ASSIGN_OR_RETURN(NetworkAddress parsed,
                          NetworkAddress::Parse(address));
  // Only a worker on the master's machine leaves its interface open.
  if (parsed.IsWildcard()) parsed.host = master_machine_;
  TROUPE_ASSIGN_OR_RETURN(
      const HostId found,
      network_->Connect(
          parsed, ActorTransport::Role::kWorker,
          {.token = patience.token, .deadline = patience.deadline}));
  return found == host
             ? absl::OkStatus()
             : Unavailable("another process now listens on ", address);
}

void Host::Stop() {
  if (network_ != nullptr) network_->StopConnecting();
  for (const auto& actor : actors_) router_.Detach(actor->endpoint());
  runtime_.StopActors();
  timer_.Stop();
  background_.Stop();
  leased_runs_.Stop();
  steps_.Stop();
}

}  // namespace troupe
