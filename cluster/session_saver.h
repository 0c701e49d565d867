#ifndef TROUPE_CLUSTER_SESSION_SAVER_H_
#define TROUPE_CLUSTER_SESSION_SAVER_H_

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "actors/client_session.h"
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

// Moves a session's variables between its workers and checkpoints that only
// this process need see. A model's own saver decides the keys of its variables;
// any other variable is kept under its node's name. Thread-safe.
class SessionSaver {
 public:
  // `session` must outlive this, and get all its nodes through it.
  explicit SessionSaver(ClientSession& session) : session_(session) {}

  absl::Status Load(std::shared_ptr<const Model> model);
  absl::Status Extend(pb::GraphDef graph);

  absl::Status Save(const std::string& prefix);
  absl::Status Restore(const std::string& prefix);

 private:
  struct Variable {
    std::string name;
    DType dtype;
    PartialShape shape;
    bool is_resource;
    std::string scope;  // Of the nodes that read and assign it; empty until it
                        // has them.
  };

  static std::vector<Variable> VariablesOf(const pb::GraphDef& graph);
  absl::Status AddAccessNodes();

  ClientSession& session_;
  std::mutex mutex_;                    // Guards the members below.
  std::shared_ptr<const Model> model_;  // Null unless it has a saver.
  std::vector<Variable> variables_;     // Those that no saver covers.
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SESSION_SAVER_H_
