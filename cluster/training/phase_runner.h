#ifndef TROUPE_CLUSTER_TRAINING_PHASE_RUNNER_H_
#define TROUPE_CLUSTER_TRAINING_PHASE_RUNNER_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "actors/client/client_session.h"
#include "cluster/training/job_outputs.h"
#include "cluster/training/prepare/job_graph.h"

namespace troupe {

// How many steps workers run for one message: enough for a tenth of a second,
// which so is also how long a stop waits. Results do not depend on it.
class Stretch {
 public:
  int64_t steps() const { return steps_; }
  Clock::duration step_time() const { return step_time_; }

  void Took(int64_t steps, Clock::duration time);

 private:
  int64_t steps_ = 1;
  Clock::duration step_time_{0};
};

// Runs the steps of a job's training, or of its evaluation.
class PhaseRunner {
 public:
  // Both must outlive this.
  PhaseRunner(const JobPhase& phase, ClientSession& session)
      : phase_(phase), session_(session) {}

  // Call it first, once the session has the job's graph.
  absl::Status Compile();
  // What the user should know of how the steps run.
  std::vector<std::string> Notes() const;

  // What the model asks to be run before the first step, and after the last.
  absl::Status Begin() { return RunForEffects(phase_.begin); }
  absl::Status End() { return RunForEffects(phase_.end); }

  int64_t RowsOf(int64_t step) const;
  // How many of `count` steps from `first` on have batches of one size.
  int64_t StepsAlike(int64_t first, int64_t count) const;
  // Runs `count` such steps, and gives the figures of the last.
  absl::StatusOr<JobOutputs> Run(int64_t first, int64_t count,
                                 const RunOptions& options = {});

  // Runs every step of an epoch, between Begin and End, and gives the figures
  // of all its rows. Nothing, if `stop` is cancelled first.
  absl::StatusOr<std::optional<JobOutputs>> RunEpoch(
      const CancellationToken* stop);

 private:
  bool IsLastBatch(int64_t step) const;
  absl::Status RunForEffects(const std::vector<std::string>& fetches);

  const JobPhase& phase_;
  ClientSession& session_;
  std::shared_ptr<PlanHandle> full_batch_;
  std::shared_ptr<PlanHandle> last_batch_;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_PHASE_RUNNER_H_
