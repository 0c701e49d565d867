#include "cluster/jobs/any_job.h"

#include <utility>

#include "runtime/core/status.h"

namespace troupe {
namespace {

absl::Status RefuseScoring() {
  return BlameField("predict", Unimplemented("a job cannot score yet"));
}

}  // namespace

absl::StatusOr<JobSize> CheckAnyJob(const pb::Job& job) {
  if (job.has_predict()) return RefuseScoring();
  return CheckJob(job);
}

absl::StatusOr<JobProgress> RunAnyJob(const pb::Job& job,
                                      std::shared_ptr<Client> client,
                                      const RunJobOptions& options) {
  if (job.has_predict()) return RefuseScoring();
  return RunJob(job, std::move(client), options);
}

}  // namespace troupe
