// Training on a cluster that outlives the program.
//
//   TROUPE_ASSIGN_OR_RETURN(const Jobs jobs,
//                           Jobs::Connect({.cluster = "troupe://head:7070"}));
//   TROUPE_ASSIGN_OR_RETURN(JobInfo job, jobs.Submit("job.textproto"));
//   TROUPE_ASSIGN_OR_RETURN(job, jobs.Wait(job.id));
//   return job.error;
//
// cluster/jobs/job_info.h, which this includes, has JobInfo and SubmitOptions.
// docs/jobs.md is the guide, and docs/training.md describes a job's file.
#ifndef TROUPE_CLIENT_INCLUDE_TROUPE_JOBS_H_
#define TROUPE_CLIENT_INCLUDE_TROUPE_JOBS_H_

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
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

struct ForegroundOptions {
  // Cancelling it has the job save, and end with `stopped` set.
  CancellationToken* stop = nullptr;
  // Either may be null. Calls come one at a time, but on any thread.
  std::function<void(const JobProgress&)> on_progress;
  std::function<void(const std::string& line)> on_log;
};

// The jobs of a "troupe://" or "slurm://" cluster. A job belongs to
// the cluster: it goes on when this object or its process has gone, and any
// client can find it by its id.
//
// A method's status tells of the request alone, and a job's own failure is in
// JobInfo::error. An unknown id is NOT_FOUND, and a cluster that does not
// answer is UNAVAILABLE. Copies share a connection. Thread-safe.
class Jobs {
 public:
  // Runs the job in a protobuf text file from this process, as `troupe train`
  // does, on a cluster of any kind but "slurm://". If none is named, the job
  // gets local workers. MPI ranks other than 0 serve, and give nothing.
  static absl::StatusOr<std::optional<JobProgress>> Run(
      const std::string& path, const ClusterOptions& cluster = {},
      const ForegroundOptions& options = {});

  // Any other kind of cluster is INVALID_ARGUMENT.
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
  absl::StatusOr<std::string> ReadLog(JobId id) const;  // All of it so far.

  // Returns when the job has ended, in whatever way: see JobInfo::error. A
  // cluster that stops answering is given five minutes to return.
  absl::StatusOr<JobInfo> Wait(JobId id, const WaitOptions& options = {}) const;

  // Returns when the job has stopped, which if it is running it does at a
  // checkpoint. One that has succeeded or failed is FAILED_PRECONDITION.
  absl::StatusOr<JobInfo> Cancel(JobId id) const;

 private:
  Jobs(std::shared_ptr<JobService> service, ClusterOptions cluster)
      : service_(std::move(service)), cluster_(std::move(cluster)) {}

  std::shared_ptr<JobService> service_;
  ClusterOptions cluster_;
};

}  // namespace troupe

#endif  // TROUPE_CLIENT_INCLUDE_TROUPE_JOBS_H_
