// The one way in to a job of either kind: it scores if it has `predict`, and
// else it trains.
#ifndef TROUPE_CLUSTER_JOBS_ANY_JOB_H_
#define TROUPE_CLUSTER_JOBS_ANY_JOB_H_

#include <memory>

#include "absl/status/statusor.h"
#include "cluster/training/prepare/job.h"
#include "cluster/training/run_job.h"

namespace troupe {

// CheckJob and RunJob have the contracts.
absl::StatusOr<JobSize> CheckAnyJob(const pb::Job& job, Indexing indexing = {});
absl::StatusOr<JobProgress> RunAnyJob(const pb::Job& job,
                                      std::shared_ptr<Client> client,
                                      const RunJobOptions& options);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_JOBS_ANY_JOB_H_
