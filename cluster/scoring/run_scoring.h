// Jobs that have `predict`. docs/scoring.md is the guide.
#ifndef TROUPE_CLUSTER_SCORING_RUN_SCORING_H_
#define TROUPE_CLUSTER_SCORING_RUN_SCORING_H_

#include <memory>

#include "absl/status/statusor.h"
#include "cluster/launch/cluster_options.h"
#include "cluster/training/prepare/job.h"
#include "cluster/training/run_job.h"

namespace troupe {

// As CheckJob. The steps are batches.
absl::StatusOr<JobSize> CheckScoringJob(const pb::Job& job,
                                        Indexing indexing = {});

// Checks the job, scores the batches that earlier runs have not, and writes the
// output. Workers read the data by its path. This process reads the model and
// writes the files. After a stop or an error, the next run goes on from there.
absl::StatusOr<JobProgress> RunScoringJob(const pb::Job& job,
                                          std::shared_ptr<Client> client,
                                          const RunJobOptions& options);

// For a job that is to run on CPU workers which `cluster` starts in this
// process, and whose threads the user has left open: has them use the cores by
// running many batches at once, with one thread for each. Sums are ordered by
// the threads that share them, so only this gives the same bytes with any
// number of replicas. It changes nothing for other jobs and clusters.
void ShareCoresByBatches(pb::Job& job, ClusterOptions& cluster);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SCORING_RUN_SCORING_H_
