#include "cluster/jobs/any_job.h"

#include <utility>

#include "cluster/scoring/run_scoring.h"

namespace troupe {

absl::StatusOr<JobSize> CheckAnyJob(const pb::Job& job, Indexing indexing) {
  return job.has_predict() ? CheckScoringJob(job, indexing)
                           : CheckJob(job, indexing);
}

absl::StatusOr<JobProgress> RunAnyJob(const pb::Job& job,
                                      std::shared_ptr<Client> client,
                                      const RunJobOptions& options) {
  if (job.has_predict()) return RunScoringJob(job, std::move(client), options);
  return RunJob(job, std::move(client), options);
}

}  // namespace troupe
