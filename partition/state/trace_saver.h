// A model's saver, read as a table of checkpoint keys and the state behind
// them.
//
// Running a saver brings every variable to one device. Most of one only passes
// values on unchanged, and that part can be done a piece at a time instead.
// Whatever else it does is left to be run.
#ifndef TROUPE_PARTITION_STATE_TRACE_SAVER_H_
#define TROUPE_PARTITION_STATE_TRACE_SAVER_H_

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "partition/session_graph.h"
#include "proto/state.pb.h"

namespace troupe {

// The index in a StateList of the item that a node holds, if it holds one.
using ItemOfNode = absl::FunctionRef<std::optional<int>(const Node&)>;

// Adds the SaveV2 nodes behind `save_tensor` to `list`.
absl::Status TraceSave(const SessionGraph& session,
                       const std::string& save_tensor, ItemOfNode item_of,
                       pb::StateList& list);

absl::Status TraceRestore(const SessionGraph& session,
                          const std::string& restore_op,
                          const std::string& filename_tensor,
                          ItemOfNode item_of, pb::TracedRestore& trace);

}  // namespace troupe

#endif  // TROUPE_PARTITION_STATE_TRACE_SAVER_H_
