// What a graph keeps between runs, in its own nodes and in the bodies of its
// loops and branches. Each resource is listed once for each device that has it.
#ifndef TROUPE_PARTITION_STATE_LIST_STATE_H_
#define TROUPE_PARTITION_STATE_LIST_STATE_H_

#include <vector>

#include "partition/rewrite/nested_functions.h"
#include "partition/session_graph.h"
#include "proto/state.pb.h"

namespace troupe {

// Prunes the callable's graph to what runs, and builds the bodies of that.
absl::Status PruneToRun(CallableGraph& callable, NestedFunctions& functions);

// A session's variables, tables and large constants, in the order of their
// nodes, with those sides of its saver that `request` names.
absl::StatusOr<pb::StateList> ListState(const SessionGraph& session,
                                        const pb::ListStateRequest& request);

// The holders of all that a callable's runs use: also random streams, and
// resources that cannot be moved.
absl::StatusOr<std::vector<pb::NodeDef>> ListState(CallableGraph callable);

// The holders of the variables and tables that a callable's runs may change.
absl::StatusOr<std::vector<pb::NodeDef>> ListChangedState(
    CallableGraph callable);

}  // namespace troupe

#endif  // TROUPE_PARTITION_STATE_LIST_STATE_H_
