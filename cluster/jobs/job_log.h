#ifndef TROUPE_CLUSTER_JOBS_JOB_LOG_H_
#define TROUPE_CLUSTER_JOBS_JOB_LOG_H_

#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "cluster/jobs/job_record.h"
#include "runtime/core/cancellation.h"
#include "runtime/io/file_system.h"

namespace troupe {

// A text file of dated lines. A line that cannot be written is only warned
// of, since the job matters more. Not thread-safe.
class JobLog {
 public:
  JobLog(std::string path, const FileSystem& disk)
      : path_(std::move(path)), disk_(disk) {}

  void Add(const std::string& line) const;
  void AddState(const pb::JobRecord& record) const;
  void AddProgress(const JobProgress& progress);  // Only now and then.

  // Up to a megabyte from `offset`. A log that does not exist yet is empty.
  absl::StatusOr<std::string> Read(int64_t offset) const;

 private:
  absl::Status Append(const std::string& text) const;

  std::string path_;
  const FileSystem& disk_;
  Clock::time_point next_progress_;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_JOBS_JOB_LOG_H_
