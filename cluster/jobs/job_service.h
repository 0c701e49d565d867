#ifndef TROUPE_CLUSTER_JOBS_JOB_SERVICE_H_
#define TROUPE_CLUSTER_JOBS_JOB_SERVICE_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/jobs/job_record.h"
#include "runtime/core/cancellation.h"
#include "runtime/device/files/file_range.h"

namespace troupe {

// A client's way to whatever schedules a cluster's jobs. An unknown id is
// NOT_FOUND. Thread-safe.
class JobService {
 public:
  virtual ~JobService() = default;

  // Checks the job and copies its model. Once this returns, the job depends on
  // neither this process nor the original model.
  virtual absl::StatusOr<pb::JobRecord> Submit(
      const pb::Job& job, const SubmitOptions& options) = 0;

  // The batch script that Submit would hand to Slurm. Nothing is written.
  virtual absl::StatusOr<std::string> BatchScript(
      const pb::Job& job, const SubmitOptions& options) = 0;

  virtual absl::StatusOr<std::vector<pb::JobRecord>> List() = 0;  // By id.
  virtual absl::StatusOr<pb::JobRecord> Get(JobId id) = 0;
  virtual absl::StatusOr<std::string> ReadLog(JobId id, int64_t offset) = 0;

  // A job that is running may go on for a moment, to save a checkpoint.
  virtual absl::Status Cancel(JobId id) = 0;

  // How often one may ask who has waited for so long.
  virtual Clock::duration poll_interval(Clock::duration waited) const = 0;
};

// Calls `copy` for each file of the job's model, with its path within a folder
// for the copy. Returns the job with its model relative to that folder.
absl::StatusOr<pb::Job> CopyModel(
    pb::Job job,
    const std::function<absl::Status(const std::string& path,
                                     const FileRange& contents)>& copy);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_JOBS_JOB_SERVICE_H_
