#ifndef TROUPE_ACTORS_WORKER_OPEN_STATE_H_
#define TROUPE_ACTORS_WORKER_OPEN_STATE_H_

#include <memory>

#include "proto/graph.pb.h"
#include "runtime/device/file_access.h"
#include "runtime/device/resource.h"
#include "runtime/kernels/state/movable_state.h"

namespace troupe {

// The state that `holder` names, as its kernel would find or make it. `files`
// must outlive the result.
absl::StatusOr<std::shared_ptr<MovableState>> OpenState(
    const pb::NodeDef& holder, ResourceStore& resources, FileAccess& files);

}  // namespace troupe

#endif  // TROUPE_ACTORS_WORKER_OPEN_STATE_H_
