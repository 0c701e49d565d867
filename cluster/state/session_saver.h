#ifndef TROUPE_CLUSTER_STATE_SESSION_SAVER_H_
#define TROUPE_CLUSTER_STATE_SESSION_SAVER_H_

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "actors/client/client_session.h"
#include "cluster/state/state_holder.h"
#include "runtime/io/checkpoint/checkpoint.h"
#include "runtime/io/model/model.h"

namespace troupe {

class SessionGraph;

// Adds to `writer` what the SaveV2 nodes behind `save_tensor` would write. The
// values are fetched, so workers need not see the files. `graph` must have been
// extended as `session` was.
absl::Status FetchSavedTensors(const SessionGraph& graph,
                               const std::string& save_tensor,
                               ClientSession& session,
                               CheckpointWriter& writer);

// Moves a session's variables and mutable tables between its workers and
// checkpoints that only this process need see. A model's own saver decides the
// keys of its state; any other is kept under its node's name. Thread-safe.
class SessionSaver {
 public:
  // `session` must outlive this, and get all its nodes through it.
  explicit SessionSaver(ClientSession& session) : session_(session) {}

  absl::Status Load(std::shared_ptr<const Model> model);
  absl::Status Extend(pb::GraphDef graph);

  // For the graph of a snapshot, whose `state` is as ListState gives it.
  absl::Status Extend(pb::GraphDef graph,
                      const std::vector<pb::NodeDef>& state);

  absl::Status Save(const std::string& prefix);
  // Also reads the checkpoint of a training job.
  absl::Status Restore(const std::string& prefix);

 private:
  // The names are empty until the session has these nodes.
  struct Access {
    StateHolder holder;
    // It may never be used, as when only a function names it. So it is saved if
    // it has a value, and restored if it was saved.
    bool is_optional = false;
    // The holder's node, if the session has it only in the body of a function.
    std::optional<pb::NodeDef> stand_in;
    bool has_saver = false;  // The model's, which a job's checkpoint bypasses.
    std::string probe;       // A table has none.
    std::vector<std::string> reads;
    std::vector<std::string> feeds;
    std::string writer;
  };

  static std::vector<Access> StateIn(const pb::GraphDef& graph);

  absl::Status AddGraph(pb::GraphDef graph, std::vector<Access> added);

  // These need the mutex.

  // The state that a session's or a job's checkpoint holds by name, with the
  // nodes that reach it.
  absl::StatusOr<std::vector<const Access*>> Reach(bool for_job);
  absl::StatusOr<std::vector<const Access*>> ThoseWithValues(
      const std::vector<const Access*>& state);

  ClientSession& session_;
  std::mutex mutex_;                    // Guards the members below.
  std::shared_ptr<const Model> model_;  // Null unless it has a saver.
  std::vector<Access> state_;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_STATE_SESSION_SAVER_H_
