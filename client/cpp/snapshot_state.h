// Moves a snapshot's state out of and into a session, by adding nodes to its
// graph and running them.
#ifndef TROUPE_CLIENT_CPP_SNAPSHOT_STATE_H_
#define TROUPE_CLIENT_CPP_SNAPSHOT_STATE_H_

#include <cstdint>
#include <memory>

#include "actors/client/client_session.h"
#include "proto/snapshot.pb.h"

namespace troupe {

// Fills in the values. The session is known by its number at the master, since
// it may be another client's.
absl::Status ReadState(const std::shared_ptr<Client>& client, uint64_t session,
                       pb::Snapshot& snapshot);

absl::Status WriteState(const pb::Snapshot& snapshot, ClientSession& session);

}  // namespace troupe

#endif  // TROUPE_CLIENT_CPP_SNAPSHOT_STATE_H_
