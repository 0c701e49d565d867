// The plain types that users give to and get from a cluster's jobs.
#ifndef TROUPE_CLUSTER_JOBS_JOB_INFO_H_
#define TROUPE_CLUSTER_JOBS_JOB_INFO_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cluster/training/job_progress.h"

namespace troupe {

using JobId = int64_t;

struct JobInfo {
  enum class State { kQueued, kRunning, kSucceeded, kFailed, kCancelled };

  bool finished() const { return state > State::kRunning; }
  std::string state_name() const;  // "QUEUED", and so on.

  JobId id = 0;
  std::string name;
  State state = State::kQueued;
  std::string note;    // Why it waits, or why it failed.
  absl::Status error;  // Not OK if it failed or was cancelled.
  JobProgress progress;
  int workers = 0;
  std::vector<std::string> devices;  // While it runs on a standing cluster.
  int restarts = 0;
  std::chrono::sys_seconds submitted;
};

struct SubmitOptions {
  // How often the job is resumed after it has lost a worker.
  int max_restarts = 3;

  // The rest are for slurm:// only.
  // Options of sbatch by their long names, as "time=2:00:00" or "exclusive".
  std::vector<std::string> sbatch;
  // The path of `troupe` on the nodes. Empty: the one that came with this
  // library, or else the one on the PATH.
  std::string program;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_JOBS_JOB_INFO_H_
