#ifndef TROUPE_PARTITION_LIST_STATE_H_
#define TROUPE_PARTITION_LIST_STATE_H_

#include <vector>

#include "partition/session_graph.h"

namespace troupe {

// What a callable keeps between runs, in its own graph and in the bodies of its
// loops and branches. Each variable, table or other named resource appears
// once, as a placed node without inputs that gives its handle, with
// `shared_name` set. A random stream appears as a `_GetRandomState` node.
absl::StatusOr<std::vector<pb::NodeDef>> ListState(CallableGraph callable);

}  // namespace troupe

#endif  // TROUPE_PARTITION_LIST_STATE_H_
