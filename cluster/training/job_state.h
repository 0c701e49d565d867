#ifndef TROUPE_CLUSTER_TRAINING_JOB_STATE_H_
#define TROUPE_CLUSTER_TRAINING_JOB_STATE_H_

#include <cstdint>
#include <future>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "cluster/state/checkpoint_format.h"
#include "cluster/training/checkpoint_folder.h"
#include "cluster/training/job_outputs.h"
#include "cluster/training/prepare/job_graph.h"

namespace troupe {

// A job's variables, tables and random streams as the entries of its
// checkpoints. For the job's own thread, between steps.
class JobState {
 public:
  struct Taken {
    JobCheckpoint checkpoint;
    // No step may start before this is ready, which is at the latest when the
    // checkpoint's tensors have gone.
    std::future<void> steps_may_run;
  };

  // `graph` must outlive this.
  JobState(const JobGraph& graph, const ClientSession& session)
      : graph_(graph), store_(session) {}

  // Call it once the model is initialised.
  absl::Status Prepare();

  // `outputs` are the step's, which Restore gives back. It fails if a variable
  // that started finite no longer is.
  absl::StatusOr<Taken> Take(int64_t step, const JobOutputs& outputs) const;
  absl::StatusOr<JobOutputs> Restore(const JobCheckpoint& checkpoint) const;

  // Gives the variables of the job's `set` their values. After a Restore of
  // `resumed`, it gives only those that the job has changed since, and returns
  // them. The others may have moved on with training.
  absl::StatusOr<std::vector<Setting>> ApplySettings(
      const JobCheckpoint* resumed) const;

  // Calls `validate`, and then undoes all that it did to the state.
  absl::Status Undoing(absl::FunctionRef<absl::Status()> validate) const;

 private:
  struct Item {
    NamedState state;
    bool started_with_value = false;
    bool started_finite = false;
  };

  std::vector<pb::NodeDef> StreamHolders() const;
  // The items, in order, and then the streams of each device.
  absl::StatusOr<CapturedState> Capture() const;

  const JobGraph& graph_;
  const StateStore store_;
  std::vector<Item> items_;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_JOB_STATE_H_
