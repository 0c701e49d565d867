#include "actors/host.h"

#include <algorithm>

#include "actors/actor.h"
#include "actors/network/network_loop.h"
#include "runtime/device/device.h"

namespace troupe {
namespace {

// Longer than most waits within a step of training, and short enough to cost
// nothing in a cluster that is called now and then.
constexpr std::chrono::microseconds kSpinTime{1000};

constexpr int kMaxBackgroundThreads = 32;

}  // namespace

Host::Host(const Options& options)
    : runtime_(options.with_network),
      steps_({.max_spinning = std::clamp(options.devices, 1, AvailableCores()),
              .spin_time = kSpinTime,
              .watcher = runtime_.network_loop()}),
      background_({.max_spinning = 0, .max_threads = kMaxBackgroundThreads}) {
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

absl::StatusOr<HostId> Host::Dial(const NetworkAddress& master) {
  master_machine_ = master.host;
  return network_->Connect(master, ActorTransport::Role::kMaster);
}

absl::Status Host::Reach(Endpoint endpoint, const std::string& address) {
  const HostId host = HostOf(endpoint);
  if (router_.HasRoute(host)) return absl::OkStatus();
  if (network_ == nullptr || address.empty())
    return Unavailable("it cannot be reached");
  // Callers that come meanwhile share one attempt.
  std::promise<absl::Status> attempt;
  LockGuard lock(reaching_mutex_);
  const auto [entry, is_first] =
      reaching_.try_emplace(host, attempt.get_future());
  const std::shared_future<absl::Status> outcome = entry->second;
  lock.unlock();
  if (is_first) {
    attempt.set_value(router_.HasRoute(host) ? absl::OkStatus()
                                             : Connect(host, address));
    lock.lock();
    reaching_.erase(host);
  }
  return outcome.get();
}

absl::Status Host::Connect(HostId host, const std::string& address) {
  TROUPE_ASSIGN_OR_RETURN(NetworkAddress parsed,
                          NetworkAddress::Parse(address));
  // Only a worker on the master's machine leaves its interface open.
  if (parsed.IsWildcard()) parsed.host = master_machine_;
  TROUPE_ASSIGN_OR_RETURN(
      const HostId found,
      network_->Connect(parsed, ActorTransport::Role::kWorker));
  return found == host
             ? absl::OkStatus()
             : Unavailable("another process now listens on ", address);
}

void Host::Stop() {
  if (network_ != nullptr) network_->StopConnecting();
  for (const auto& actor : actors_) router_.Detach(actor->endpoint());
  runtime_.StopActors();
  background_.Stop();
  steps_.Stop();
}

}  // namespace troupe
