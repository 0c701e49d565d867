#ifndef TROUPE_RUNTIME_MESSAGING_ROUTER_H_
#define TROUPE_RUNTIME_MESSAGING_ROUTER_H_

#include <functional>
#include <memory>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "runtime/core/mutex.h"
#include "runtime/messaging/transport.h"

namespace troupe {

// One host's switchboard: its own endpoints, and the transport to each other
// host. It is itself the in-process transport, which hands a message over as it
// is, tensors by their handles. Thread-safe.
class Router final : public Transport {
 public:
  Router();

  HostId host() const { return host_; }

  // The first sink attached gets the index 0, and so on.
  Endpoint NewEndpoint();
  void Attach(Endpoint endpoint, std::shared_ptr<MessageSink> sink);
  void Detach(Endpoint endpoint);
  std::shared_ptr<MessageSink> FindSink(Endpoint endpoint) const;

  // `transport` must stay until the host is lost or nothing sends any more.
  void AddRoute(HostId host, Transport* transport);
  bool HasRoute(HostId host) const;

  // Removes the route, and tells every sink.
  void LoseHost(HostId host, const absl::Status& reason);

  // Sends by the transport that reaches the destination and says which, or
  // nothing if there is no route.
  std::optional<TransportKind> Route(Message message);

  TransportKind kind() const override { return TransportKind::kInProcess; }
  // Delivers to an endpoint of this host. A message for one that has gone is
  // dropped.
  void Send(Message message) override;

 private:
  Transport* FindRoute(HostId host) const;

  const HostId host_;
  mutable SpinLock lock_;
  Endpoint next_endpoint_ ABSL_GUARDED_BY(lock_);
  absl::flat_hash_map<Endpoint, std::shared_ptr<MessageSink>> sinks_
      ABSL_GUARDED_BY(lock_);
  absl::flat_hash_map<HostId, Transport*> routes_ ABSL_GUARDED_BY(lock_);
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_MESSAGING_ROUTER_H_
