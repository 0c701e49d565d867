// The large constants of a session's graph, as state.
#ifndef TROUPE_CLUSTER_STATE_CONSTANTS_H_
#define TROUPE_CLUSTER_STATE_CONSTANTS_H_

#include <vector>

#include "cluster/state/state_store.h"
#include "runtime/io/model/large_constants.h"

namespace troupe {

// Adds `graph` to the session, and sends each of the constants that were set
// aside from it to the workers that use it. They are not needed afterwards.
// `must_fit` is as for ClientSession::Extend.
absl::Status ExtendWithConstants(pb::GraphDef graph,
                                 const LargeConstants& constants,
                                 ClientSession& session, bool must_fit = false);

// The values of the large constants among `holders`, to be read from their
// workers.
absl::StatusOr<LargeConstants> CaptureConstants(
    const StateStore& store, const std::vector<pb::NodeDef>& holders);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_STATE_CONSTANTS_H_
