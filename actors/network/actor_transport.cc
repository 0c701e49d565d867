#include "actors/network/actor_transport.h"

#include <algorithm>
#include <caf/io/middleman.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>
#include <utility>

#include "actors/network/gateway.h"
#include "actors/network/network_loop.h"

namespace troupe {
namespace {

// The result keeps the actor's object alive.
std::shared_ptr<Gateway> SpawnGateway(caf::actor_system& system,
                                      const Gateway::Options& options) {
  caf::actor_config config(&system.middleman().backend());
  const auto handle = std::make_shared<caf::actor>(
      system.spawn_class<Gateway, caf::no_spawn_options>(config, options));
  return {handle, caf::actor_cast<Gateway*>(*handle)};
}

}  // namespace

ActorTransport::ActorTransport(caf::actor_system& system, NetworkLoop& loop,
                               Router& router, const TransferLimits& limits,
                               Clock::duration failure_timeout,
                               std::shared_ptr<const TlsContext> tls)
    : loop_(loop),
      inline_bytes_(limits.inline_bytes),
      tls_(std::move(tls)),
      gateway_(SpawnGateway(system, {router, *this, limits, failure_timeout})) {
}

ActorTransport::~ActorTransport() {
  listener_.reset();
  const caf::scoped_actor waiter(gateway_->system());
  const auto handle = caf::actor_cast<caf::actor>(gateway_.get());
  caf::anon_send_exit(handle, caf::exit_reason::user_shutdown);
  waiter->wait_for(handle);
}

absl::StatusOr<NetworkAddress> ActorTransport::Listen(
    const NetworkAddress& address) {
  TROUPE_ASSIGN_OR_RETURN(
      listener_, Listener::Open(address, tls_, gateway_->failure_timeout()));
  listener_->Start([this](std::unique_ptr<Stream> stream) {
    gateway_->Post(Gateway::Arrival{std::move(stream)});
  });
  return NetworkAddress{address.host, listener_->port()};
}

absl::StatusOr<HostId> ActorTransport::Connect(const NetworkAddress& address,
                                               Role role,
                                               const StopSignal& caller) {
  const StopSignal stop = {
      .token = caller.token,
      .aborted = &stopped_connecting_,
      .deadline = std::min(caller.deadline,
                           Clock::now() + gateway_->failure_timeout())};
  const auto connect = [&]() -> absl::StatusOr<HostId> {
    TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream,
                            Stream::Connect(address, tls_, stop));
    const auto outcome =
        std::make_shared<std::promise<absl::StatusOr<HostId>>>();
    auto future = outcome->get_future();
    gateway_->Post(
        Gateway::Arrival{std::move(stream), outcome, role == Role::kMaster});
    while (future.wait_for(kConnectCheckInterval) != std::future_status::ready)
      TROUPE_RETURN_IF_ERROR(CheckConnecting(stop));
    absl::StatusOr<HostId> host = future.get();
    if (tls_ != nullptr || !absl::IsUnavailable(host.status())) return host;
    return Unavailable(host.status().message(),
                       "; or it was started without --insecure");
  };
  const absl::StatusOr<HostId> host = connect();
  return host.ok() ? host
                   : Annotate(host.status(),
                              "cannot connect to " + address.ToString());
}

void ActorTransport::Send(Message message) {
  Gateway::Departure departure = {HostOf(message.destination)};
  departure.bulk = EncodeMessage(message, inline_bytes_, departure.head);
  // The mailbox keeps requests in order, and their senders do not poll.
  if (message.kind >= Message::Kind::kRequest) {
    loop_.Resume();
  } else if (loop_.TryInTurn([&] { gateway_->Depart(departure); })) {
    return;
  }
  gateway_->Post(std::move(departure));
}

}  // namespace troupe
