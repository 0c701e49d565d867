#ifndef TROUPE_CLUSTER_TRAINING_JOB_STATE_H_
#define TROUPE_CLUSTER_TRAINING_JOB_STATE_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "actors/client/client_session.h"
#include "cluster/state/state_holder.h"
#include "cluster/training/checkpoint_folder.h"
#include "cluster/training/job_outputs.h"
#include "cluster/training/prepare/job_graph.h"

namespace troupe {

// Moves a job's variables, tables and random streams between its workers and
// its files. All replicas' variables are equal between steps, so replica 0's
// stand for all.
class JobState {
 public:
  // Both must outlive this.
  JobState(const JobGraph& graph, ClientSession& session)
      : graph_(graph), session_(session) {}

  // Call it once the model is initialised.
  absl::Status Prepare();

  // `outputs` are the step's, which Restore gives back.
  absl::StatusOr<Snapshot> Take(int64_t step, const JobOutputs& outputs);
  absl::StatusOr<JobOutputs> Restore(const Snapshot& snapshot) const;

  // Fails if a variable that started finite no longer is. Thread-safe.
  absl::Status CheckFinite(const Snapshot& snapshot) const;

  // Writes a SavedModel with the variables as they are now.
  absl::Status WriteModel(const std::string& folder);

 private:
  // A holder, and the nodes that reach it.
  struct Access {
    StateHolder holder;
    bool has_value = false;
    std::string probe;
    std::vector<std::string> reads;
    std::vector<std::string> feeds;
    std::string writer;
  };

  absl::Status LookForValues();

  const JobGraph& graph_;
  ClientSession& session_;
  std::vector<Access> state_;
  std::set<std::string> started_finite_;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_JOB_STATE_H_
