// Hands streams to CAF's protocol between processes. CAF's own sockets will not
// do: their connect has no deadline, a frozen peer holds up their shutdown, and
// under TLS they raise SIGPIPE.
#ifndef TROUPE_ACTORS_CAF_STREAMS_H_
#define TROUPE_ACTORS_CAF_STREAMS_H_

#include <caf/actor.hpp>
#include <caf/message.hpp>
#include <memory>

#include "actors/listener.h"

namespace troupe {

// The CAF actor that speaks the protocol on all of a system's connections.
caf::actor ProtocolBroker(caf::actor_system& system);

// A request for that broker to use a stream that was connected to `port`. The
// answer is a node_id, the strong_actor_ptr published there, and a set of
// strings.
caf::message ConnectRequest(caf::actor_system& system,
                            std::unique_ptr<Stream> stream, uint16_t port);

// Starts `listener`, and offers `actor` to those who connect to it. The
// listener must go before the actor's system does.
void Publish(const caf::actor& actor, Listener& listener);

}  // namespace troupe

#endif  // TROUPE_ACTORS_CAF_STREAMS_H_
