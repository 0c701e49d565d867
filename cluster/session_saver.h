#ifndef TROUPE_CLUSTER_SESSION_SAVER_H_
#define TROUPE_CLUSTER_SESSION_SAVER_H_

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "actors/client_session.h"
#include "cluster/state_holder.h"
#include "runtime/io/checkpoint.h"
#include "runtime/io/model.h"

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

  absl::Status Save(const std::string& prefix);
  absl::Status Restore(const std::string& prefix);

 private:
  // The names are empty until the session has these nodes.
  struct Access {
    StateHolder holder;
    std::vector<std::string> reads;
    std::vector<std::string> feeds;
    std::string writer;
  };

  absl::Status AddAccessNodes();

  ClientSession& session_;
  std::mutex mutex_;                    // Guards the members below.
  std::shared_ptr<const Model> model_;  // Null unless it has a saver.
  std::vector<Access> state_;           // What no saver covers.
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SESSION_SAVER_H_
