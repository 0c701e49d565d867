#ifndef TROUPE_CLIENT_INCLUDE_TROUPE_JOBS_H_
#define TROUPE_CLIENT_INCLUDE_TROUPE_JOBS_H_

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/jobs/job_info.h"
#include "cluster/launch/cluster_options.h"
#include "runtime/core/cancellation.h"

namespace troupe {

class JobService;

// Neither the timeout nor the token touches the job itself.
struct WaitOptions {
  // Past it the wait ends with DEADLINE_EXCEEDED. Zero: no deadline.
  std::chrono::nanoseconds timeout{0};
  // Cancelling it ends the wait with CANCELLED.
  CancellationToken* cancellation = nullptr;
  // Either may be null. They are called on the waiting thread, with each look
  // at the job, and with its log from the start, in whole lines.
  std::function<void(const JobInfo&)> on_update;
  std::function<void(const std::string&)> on_log;
};

// The training jobs of a "troupe://" or "slurm://" cluster; docs/jobs.md is the
// guide. An unknown id is NOT_FOUND. Copies share a connection. Thread-safe.
class Jobs {
 public:
  static absl::StatusOr<Jobs> Connect(const ClusterOptions& options = {});

  // Checks the job in a protobuf text file, copies its model to the cluster and
  // queues it. A mistake is reported with its file and line.
  absl::StatusOr<JobInfo> Submit(const std::string& path,
                                 const SubmitOptions& options = {}) const;

  // For "slurm://": checks the job, and gives the script that Submit would use.
  absl::StatusOr<std::string> BatchScript(
      const std::string& path, const SubmitOptions& options = {}) const;

  absl::StatusOr<std::vector<JobInfo>> List() const;  // Oldest first.
  absl::StatusOr<JobInfo> Get(JobId id) const;
  absl::StatusOr<std::string> ReadLog(JobId id) const;

  // Returns when the job has ended, in whatever way: see JobInfo::error. A
  // cluster that stops answering is given five minutes to return.
  absl::StatusOr<JobInfo> Wait(JobId id, const WaitOptions& options = {}) const;

  // Returns when the job has stopped, which if it is running it does at a
  // checkpoint. One that has succeeded or failed is FAILED_PRECONDITION.
  absl::StatusOr<JobInfo> Cancel(JobId id) const;

 private:
  explicit Jobs(std::shared_ptr<JobService> service)
      : service_(std::move(service)) {}

  std::shared_ptr<JobService> service_;
};

}  // namespace troupe

#endif  // TROUPE_CLIENT_INCLUDE_TROUPE_JOBS_H_
