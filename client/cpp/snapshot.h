// Callables to and from bytes. Callable::Snapshot and Session::CompileSnapshot
// have the contracts.
#ifndef TROUPE_CLIENT_CPP_SNAPSHOT_H_
#define TROUPE_CLIENT_CPP_SNAPSHOT_H_

#include <memory>
#include <string>

#include "actors/client/client_session.h"
#include "cluster/state/session_saver.h"

namespace troupe {

absl::StatusOr<std::string> TakeSnapshot(PlanHandle& plan, bool with_state);

// `saver` is that of `session`, and learns of the snapshot's state.
absl::StatusOr<std::shared_ptr<PlanHandle>> RestoreSnapshot(
    absl::string_view bytes, ClientSession& session, SessionSaver& saver);

}  // namespace troupe

#endif  // TROUPE_CLIENT_CPP_SNAPSHOT_H_
