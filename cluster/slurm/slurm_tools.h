// Slurm's commands. No shell runs them, and a failure carries Slurm's own
// words.
#ifndef TROUPE_CLUSTER_SLURM_SLURM_TOOLS_H_
#define TROUPE_CLUSTER_SLURM_SLURM_TOOLS_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/jobs/job_info.h"

namespace troupe {

// `options` are as in SubmitOptions::sbatch. The user's SBATCH_ variables yield
// to them, which they would not to the script's directives.
absl::StatusOr<JobId> SubmitToSlurm(const std::string& script,
                                    const std::vector<std::string>& options);

absl::Status CancelInSlurm(JobId id);

// Unless its time is up, it leaves a job alone that has ended meanwhile, as by
// scancel.
absl::Status RequeueInSlurm(JobId id, bool is_timed_out);

struct SlurmState {
  // Whether Slurm is ending it, or has ended it, for its time limit.
  bool IsTimedOut() const {
    return state == "TIMEOUT" ||
           (state == "COMPLETING" && reason == "TimeLimit");
  }

  std::string state;  // Such as "PENDING".
  std::string reason;
  std::string script;
};

// The user's jobs that the controller still remembers. UNAVAILABLE if it does
// not answer.
absl::StatusOr<std::map<JobId, SlurmState>> QuerySlurm();

// The last state and the script of a job that the controller has forgotten.
// Empty if Slurm keeps no accounts, or has none of this job.
SlurmState AccountedState(JobId id);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SLURM_SLURM_TOOLS_H_
