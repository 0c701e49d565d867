#ifndef TROUPE_ACTORS_ACTOR_TRANSPORT_H_
#define TROUPE_ACTORS_ACTOR_TRANSPORT_H_

#include <chrono>
#include <memory>
#include <string>

#include "actors/actor_runtime.h"
#include "actors/network_address.h"
#include "runtime/core/router.h"

namespace troupe {

// Carries messages between processes as CAF actor messages over TCP. A host is
// lost when its connection closes, or when it is silent for `failure_timeout`.
// Thread-safe.
class ActorTransport final : public Transport {
 public:
  // `runtime` must have a network.
  ActorTransport(ActorRuntime& runtime, Router& router,
                 const TransferLimits& limits, Clock::duration failure_timeout);
  ~ActorTransport() override;

  // Accepts connections, and returns the address with its port: 0 means any.
  absl::StatusOr<NetworkAddress> Listen(const NetworkAddress& address);

  // Adds routes in both directions. Waits at most the failure timeout.
  absl::StatusOr<HostId> Connect(const NetworkAddress& address);

  TransportKind kind() const override { return TransportKind::kActors; }
  void Send(Message message) override;

 private:
  class Gateway;
  struct Shared;

  caf::actor_system& system_;
  std::shared_ptr<Shared> shared_;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_ACTOR_TRANSPORT_H_
