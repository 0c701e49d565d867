// The folder through which a job and its owner talk.
#ifndef TROUPE_CLUSTER_SLURM_SLURM_FOLDER_H_
#define TROUPE_CLUSTER_SLURM_SLURM_FOLDER_H_

#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "cluster/jobs/job_log.h"

namespace troupe {

// One job's files, on a file system that the nodes share. While Slurm runs the
// job, only the job writes its record. It keeps nothing but the path, so any
// thread may use it.
class SlurmFolder {
 public:
  explicit SlurmFolder(std::string path,
                       const FileSystem& disk = FileSystem::Local())
      : path_(std::move(path)), disk_(disk) {}

  const std::string& path() const { return path_; }
  std::string model_path() const { return path_ + "/model"; }
  std::string script_path() const { return path_ + "/job.sbatch"; }
  std::string log_path() const { return path_ + "/log"; }
  JobLog log() const { return JobLog(log_path(), disk_); }

  // Whether `script` is this job's, and not that of another with its id.
  absl::StatusOr<bool> Holds(const std::string& script) const;

  // Makes the link beside the folder by which the job with this id is found.
  // Slurm's ids wrap around, so it replaces an older job's.
  absl::Status LinkAs(JobId id) const;
  // The same, unless the id has a link.
  absl::Status LinkIfUnknown(JobId id) const;

  absl::StatusOr<pb::JobRecord> Read() const;
  absl::Status Write(const pb::JobRecord& record) const;

  // Logs and writes a new state. A job that has ended loses its model.
  absl::Status Announce(const pb::JobRecord& record) const;

  // Sets `cancel_requested` in what Read returns, whoever writes the record.
  absl::Status RequestCancel(bool requested) const;

  // Notes that a run from this step has reached the time limit. False if an
  // earlier one has, so that it cannot have saved anything.
  absl::StatusOr<bool> NoteTimeLimit(int64_t first_step) const;

 private:
  std::string LinkPath(JobId id) const;

  std::string path_;
  const FileSystem& disk_;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SLURM_SLURM_FOLDER_H_
