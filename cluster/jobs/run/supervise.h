#ifndef TROUPE_CLUSTER_JOBS_RUN_SUPERVISE_H_
#define TROUPE_CLUSTER_JOBS_RUN_SUPERVISE_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/training/run_job.h"
#include "proto/control.pb.h"

namespace troupe {

// Takes any job to its end, by as many calls of RunAnyJob as that needs. It
// runs a sweep's trials side by side, and starts a job that has `min_replicas`
// again from its checkpoint whenever its workers become fewer or more.
absl::StatusOr<JobProgress> SuperviseJob(const pb::Job& job,
                                         std::shared_ptr<Client> client,
                                         const RunJobOptions& options);

// The fewest with which the job can run, if it needs `workers` for all its
// replicas.
int FewestWorkers(const pb::Job& job, int workers);

// Whether the worker lives, and has the job's kind of device.
bool CanRun(const pb::WorkerStatus& worker, const pb::Job& job);

// Whether the error comes from the loss of a worker, and so is no fault of the
// job's.
bool IsWorkerLoss(const absl::Status& error);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_JOBS_RUN_SUPERVISE_H_
