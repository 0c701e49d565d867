#ifndef TROUPE_ACTORS_NETWORK_ACTOR_TRANSPORT_H_
#define TROUPE_ACTORS_NETWORK_ACTOR_TRANSPORT_H_

#include <atomic>
#include <chrono>
#include <memory>
#include <string>

#include "actors/network/listener.h"
#include "runtime/messaging/router.h"

namespace caf {
class actor_system;  // NOLINT(readability-identifier-naming)
}  // namespace caf

namespace troupe {

class Gateway;
class NetworkLoop;

// Carries messages between the actors of different processes, over TCP. A host
// is lost when its connection closes, or when it is silent for
// `failure_timeout`. Thread-safe.
class ActorTransport final : public Transport {
 public:
  // `loop` is `system`'s. Without `tls`, only loopback is allowed.
  ActorTransport(caf::actor_system& system, NetworkLoop& loop, Router& router,
                 const TransferLimits& limits, Clock::duration failure_timeout,
                 std::shared_ptr<const TlsContext> tls);
  ~ActorTransport() override;

  // Accepts connections, and returns the address with its port: 0 means any.
  // Call it at most once.
  absl::StatusOr<NetworkAddress> Listen(const NetworkAddress& address);

  // Adds routes in both directions. Waits at most the failure timeout. From a
  // master it takes over that timeout, so one setting serves a whole cluster.
  // The token and the deadline of `caller` end the wait sooner.
  enum class Role { kMaster, kWorker };
  absl::StatusOr<HostId> Connect(const NetworkAddress& address, Role role,
                                 const StopSignal& caller = {});

  // Makes Connect fail, now and from now on.
  void StopConnecting() { stopped_connecting_ = true; }

  TransportKind kind() const override { return TransportKind::kActors; }
  void Send(Message message) override;

 private:
  NetworkLoop& loop_;
  const int64_t inline_bytes_;
  const std::shared_ptr<const TlsContext> tls_;
  const std::shared_ptr<Gateway> gateway_;
  std::unique_ptr<Listener> listener_;
  std::atomic<bool> stopped_connecting_{false};
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_NETWORK_ACTOR_TRANSPORT_H_
