// Jobs under Slurm: the submitter's side, and the two commands of the script.
#ifndef TROUPE_CLUSTER_SLURM_SLURM_H_
#define TROUPE_CLUSTER_SLURM_SLURM_H_

#include <memory>
#include <string>

#include "cluster/jobs/job_service.h"
#include "cluster/launch/cluster_options.h"

namespace troupe {

// A job's id is Slurm's. `threads` is for each worker; zero leaves it to Slurm.
absl::StatusOr<std::unique_ptr<JobService>> OpenSlurm(
    const std::string& partition, int threads);

// Runs the job of `folder` as one of the ranks that srun started. `stop` has it
// save and leave the job to be resumed.
absl::Status RunSlurmRank(const std::string& folder, ClusterOptions options,
                          CancellationToken& stop);

// Once the ranks have gone: requeues the job if it is to go on. Returns the
// error of a job that has failed.
absl::Status EndSlurmRun(const std::string& folder);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SLURM_SLURM_H_
