#include "runtime/messaging/router.h"

#include <random>
#include <utility>
#include <vector>

namespace troupe {
namespace {

HostId RandomHostId() {
  std::random_device entropy;
  return HostOf(uint64_t{entropy()} << 32 | entropy() | uint64_t{1} << 16);
}

}  // namespace

Router::Router() : host_(RandomHostId()), next_endpoint_(host_) {
  routes_[host_] = this;
}

Endpoint Router::NewEndpoint() {
  const LockGuard lock(lock_);
  return next_endpoint_++;
}

void Router::Attach(Endpoint endpoint, std::shared_ptr<MessageSink> sink) {
  const LockGuard lock(lock_);
  sinks_[endpoint] = std::move(sink);
}

void Router::Detach(Endpoint endpoint) {
  // Dies outside the lock.
  const std::shared_ptr<MessageSink> sink = FindSink(endpoint);
  const LockGuard lock(lock_);
  sinks_.erase(endpoint);
}

std::shared_ptr<MessageSink> Router::FindSink(Endpoint endpoint) const {
  const LockGuard lock(lock_);
  const auto found = sinks_.find(endpoint);
  return found != sinks_.end() ? found->second : nullptr;
}

void Router::AddRoute(HostId host, Transport* transport) {
  const LockGuard lock(lock_);
  routes_[host] = transport;
}

Transport* Router::FindRoute(HostId host) const {
  const LockGuard lock(lock_);
  const auto found = routes_.find(host);
  return found != routes_.end() ? found->second : nullptr;
}

bool Router::HasRoute(HostId host) const { return FindRoute(host) != nullptr; }

void Router::LoseHost(HostId host, const absl::Status& reason) {
  std::vector<std::shared_ptr<MessageSink>> sinks;
  {
    const LockGuard lock(lock_);
    if (routes_.erase(host) == 0) return;
    for (const auto& [endpoint, sink] : sinks_) sinks.push_back(sink);
  }
  for (const auto& sink : sinks) sink->HostLost(host, reason);
}

std::optional<TransportKind> Router::Route(Message message) {
  Transport* transport = FindRoute(HostOf(message.destination));
  if (transport == nullptr) return std::nullopt;
  transport->Send(std::move(message));
  return transport->kind();
}

void Router::Send(Message message) {
  if (const std::shared_ptr<MessageSink> sink = FindSink(message.destination))
    sink->Deliver(std::move(message));
}

}  // namespace troupe
