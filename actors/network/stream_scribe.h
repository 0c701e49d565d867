#ifndef TROUPE_ACTORS_NETWORK_STREAM_SCRIBE_H_
#define TROUPE_ACTORS_NETWORK_STREAM_SCRIBE_H_

#include <caf/io/fwd.hpp>
#include <caf/io/scribe.hpp>
#include <memory>

#include "actors/network/stream.h"

namespace troupe {

// What lets a CAF broker read and write `stream`. CAF's own sockets will not
// do: their connect has no deadline, a frozen peer holds up their shutdown, and
// under TLS they raise SIGPIPE.
caf::io::scribe_ptr MakeScribe(caf::io::network::multiplexer& multiplexer,
                               std::shared_ptr<Stream> stream);

}  // namespace troupe

#endif  // TROUPE_ACTORS_NETWORK_STREAM_SCRIBE_H_
