// What the queue and Slurm do alike with a job's record.
#ifndef TROUPE_CLUSTER_JOBS_JOB_RECORD_H_
#define TROUPE_CLUSTER_JOBS_JOB_RECORD_H_

#include <string>

#include "absl/status/statusor.h"
#include "cluster/jobs/job_info.h"
#include "cluster/training/prepare/job.h"
#include "proto/job_control.pb.h"

namespace troupe {

// The record of a job that is submitted now. It has no id yet.
pb::JobRecord NewRecord(const pb::Job& job, const JobSize& size,
                        int max_restarts);

// For a job whose model is relative to the folder of its copy.
pb::Job WithModelIn(const std::string& model_folder, pb::Job job);

inline bool IsFinished(const pb::JobRecord& record) {
  return record.state() > pb::JobRecord::RUNNING;
}

void SetProgress(const JobProgress& progress, pb::JobRecord& record);

// `note` says why the job waits.
void SetState(pb::JobRecord::State state, const std::string& note,
              pb::JobRecord& record);
void SetFailed(const absl::Status& error, pb::JobRecord& record);

// Queues the job again, or fails it if it has no restarts left.
void RestartOrFail(const absl::Status& loss, pb::JobRecord& record);

// Refuses a job that has already succeeded or failed.
absl::Status CheckCancellable(const pb::JobRecord& record);

// "job 3 'name'".
std::string JobName(const pb::JobRecord& record);

// "1 worker", "2 workers" and so on.
std::string WorkersText(int64_t count);

JobInfo ToInfo(const pb::JobRecord& record);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_JOBS_JOB_RECORD_H_
