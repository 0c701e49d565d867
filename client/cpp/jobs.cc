#include "troupe/jobs.h"

#include <algorithm>
#include <thread>

#include "cluster/jobs/queue_client.h"
#include "cluster/jobs/run/foreground.h"
#include "cluster/launch/cluster_name.h"
#include "cluster/slurm/slurm.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

constexpr std::chrono::minutes kTimeToStop{5};
// For a master, or Slurm's controller, to be started again.
constexpr std::chrono::minutes kTimeToReturn{5};
constexpr std::chrono::milliseconds kRedialInterval{500};
constexpr std::chrono::milliseconds kCancellationCheckInterval{20};

absl::StatusOr<std::string> ReadLogFrom(JobService& service, JobId id,
                                        int64_t offset) {
  for (std::string text;;) {
    TROUPE_ASSIGN_OR_RETURN(const std::string part,
                            service.ReadLog(id, offset + std::ssize(text)));
    if (part.empty()) return text;
    text += part;
  }
}

// A master that has no state folder numbers its jobs from 1 again.
absl::Status Refresh(JobService& service, JobInfo& job) {
  TROUPE_ASSIGN_OR_RETURN(const pb::JobRecord record, service.Get(job.id));
  JobInfo fresh = ToInfo(record);
  if (fresh.submitted != job.submitted || fresh.name != job.name)
    return NotFound("job ", job.id,
                    " ended with its master, and another now has its number");
  job = std::move(fresh);
  return absl::OkStatus();
}

absl::Status Pause(Clock::duration time, const StopSignal& stop) {
  for (const Clock::time_point end = Clock::now() + time; Clock::now() < end;
       std::this_thread::sleep_for(kCancellationCheckInterval))
    TROUPE_RETURN_IF_ERROR(stop.Check());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::optional<JobProgress>> Jobs::Run(
    const std::string& path, const ClusterOptions& cluster,
    const ForegroundOptions& options) {
  absl::StatusOr<std::optional<JobProgress>> result =
      RunInForeground(ReadJob(path, cluster), cluster,
                      {.stop = options.stop,
                       .on_progress = options.on_progress,
                       .on_log = options.on_log});
  if (!result.ok()) return LocateInJobFile(path, result.status());
  return result;
}

absl::StatusOr<Jobs> Jobs::Connect(const ClusterOptions& options) {
  TROUPE_ASSIGN_OR_RETURN(const ClusterName name,
                          ClusterName::Parse(options.cluster));
  const bool is_slurm = name.kind == ClusterName::Kind::kSlurm;
  if (!is_slurm && name.kind != ClusterName::Kind::kStanding) {
    return InvalidArgument(
        "jobs need a cluster that outlives this process: name "
        "troupe://HOST:PORT or slurm://PARTITION with --cluster or "
        "TROUPE_CLUSTER. 'troupe train' runs a job here");
  }
  TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<JobService> service,
                          is_slurm ? OpenSlurm(name.location, options.threads)
                                   : ConnectToJobQueue(options));
  return Jobs(std::move(service), options);
}

absl::StatusOr<JobInfo> Jobs::Submit(const std::string& path,
                                     const SubmitOptions& options) const {
  if (options.max_restarts < 0)
    return InvalidArgument("the number of restarts cannot be negative");
  TROUPE_ASSIGN_OR_RETURN(const pb::Job job, ReadJob(path, cluster_));
  const absl::StatusOr<pb::JobRecord> record = service_->Submit(job, options);
  if (!record.ok()) return LocateInJobFile(path, record.status());
  return ToInfo(*record);
}

absl::StatusOr<std::string> Jobs::BatchScript(
    const std::string& path, const SubmitOptions& options) const {
  TROUPE_ASSIGN_OR_RETURN(const pb::Job job, ReadJob(path, cluster_));
  absl::StatusOr<std::string> script = service_->BatchScript(job, options);
  return script.ok() ? script : LocateInJobFile(path, script.status());
}

absl::StatusOr<std::vector<JobInfo>> Jobs::List() const {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<pb::JobRecord> records,
                          service_->List());
  std::vector<JobInfo> jobs(records.size());
  std::ranges::transform(records, jobs.begin(), ToInfo);
  return jobs;
}

absl::StatusOr<JobInfo> Jobs::Get(JobId id) const {
  TROUPE_ASSIGN_OR_RETURN(const pb::JobRecord record, service_->Get(id));
  return ToInfo(record);
}

absl::StatusOr<std::string> Jobs::ReadLog(JobId id) const {
  return ReadLogFrom(*service_, id, 0);
}

absl::StatusOr<JobInfo> Jobs::Wait(JobId id, const WaitOptions& options) const {
  StopSignal stop = {.token = options.cancellation};
  const Clock::time_point began = Clock::now();
  if (options.timeout.count() != 0 && options.timeout < kNoDeadline - began)
    stop.deadline = began + options.timeout;
  int64_t offset = 0;
  TROUPE_ASSIGN_OR_RETURN(JobInfo job, Get(id));
  const auto pass_on_log = [&]() -> absl::Status {
    if (!options.on_log) return absl::OkStatus();
    TROUPE_ASSIGN_OR_RETURN(std::string text,
                            ReadLogFrom(*service_, id, offset));
    if (!job.finished()) text.resize(text.rfind('\n') + 1);
    offset += std::ssize(text);
    if (!text.empty()) options.on_log(text);
    return absl::OkStatus();
  };
  Clock::time_point last_answer = Clock::now();
  for (absl::Status look;; look = Refresh(*service_, job)) {
    // A job's last line is logged before it shows as finished.
    if (look.ok()) look = pass_on_log();
    if (look.ok()) {
      last_answer = Clock::now();
    } else if (absl::IsUnavailable(look) &&
               Clock::now() < last_answer + kTimeToReturn) {
      if (!job.finished())
        job.note = "its master does not answer; waiting for that to return";
    } else {
      return look;
    }
    if (options.on_update) options.on_update(job);
    if (look.ok() && job.finished()) return job;
    Clock::duration interval = service_->poll_interval(Clock::now() - began);
    if (!look.ok())
      interval = std::max<Clock::duration>(interval, kRedialInterval);
    if (const absl::Status ended = Pause(interval, stop); !ended.ok()) {
      return absl::Status(ended.code(),
                          absl::StrCat("stopped waiting for job ", id,
                                       ", which is still ", job.state_name()));
    }
  }
}

absl::StatusOr<JobInfo> Jobs::Cancel(JobId id) const {
  TROUPE_RETURN_IF_ERROR(service_->Cancel(id));
  TROUPE_ASSIGN_OR_RETURN(JobInfo job, Wait(id, {.timeout = kTimeToStop}));
  if (job.state == JobInfo::State::kCancelled) return job;
  return FailedPrecondition("job ", id, " ended as ", job.state_name(),
                            " before it could be cancelled");
}

}  // namespace troupe
