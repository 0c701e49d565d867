// Slurm's commands, and the folder through which a job and its owner talk.
#ifndef TROUPE_CLUSTER_SLURM_SLURM_TOOLS_H_
#define TROUPE_CLUSTER_SLURM_SLURM_TOOLS_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/jobs/job_record.h"

namespace troupe {

// Runs sbatch, scancel or the like, with no shell, and returns what it printed.
// A failure carries Slurm's own words.
absl::StatusOr<std::string> RunSlurmCommand(
    const std::vector<std::string>& command);

struct SlurmState {
  std::string state;  // Such as "PENDING".
  std::string reason;
};

// The user's jobs that Slurm still remembers.
absl::StatusOr<std::map<JobId, SlurmState>> QuerySlurm();

// One job's files, on a file system that the nodes share. While Slurm runs the
// job, only the job writes its record.
class SlurmFolder {
 public:
  explicit SlurmFolder(std::string path) : path_(std::move(path)) {}

  const std::string& path() const { return path_; }
  std::string model_path() const { return path_ + "/model"; }
  std::string script_path() const { return path_ + "/job.sbatch"; }
  std::string log_path() const { return path_ + "/log"; }
  JobLog log() const { return JobLog(log_path()); }

  absl::StatusOr<pb::JobRecord> Read() const;
  absl::Status Write(const pb::JobRecord& record) const;

  // Logs and writes a new state. A job that has ended loses its model.
  absl::Status Announce(const pb::JobRecord& record) const;

  // Sets `cancel_requested` in what Read returns, whoever writes the record.
  absl::Status RequestCancel(bool requested) const;

 private:
  std::string path_;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SLURM_SLURM_TOOLS_H_
