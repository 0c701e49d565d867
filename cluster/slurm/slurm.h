// Jobs under Slurm: the submitter's side, and the commands of the script.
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

// Where the jobs' folders are.
absl::StatusOr<std::string> SlurmStateFolder();

// What srun's --mpi should be: SLURM_MPI_TYPE, or else what suits the MPI
// library, which this loads. "none" if there is no library.
std::string SlurmMpiType();

// Runs the job of `folder` as one of the ranks that srun started. `stop` has it
// save and leave the job to be resumed.
absl::Status RunSlurmRank(const std::string& folder, ClusterOptions options,
                          CancellationToken& stop);

// While the ranks may still be saving: requeues the job if Slurm is ending it
// for its time limit and it is making headway. Returns whether it did, in which
// case EndSlurmRun has no part.
absl::StatusOr<bool> RequeueAtTimeLimit(const std::string& folder);

// Once the ranks have gone: requeues the job if it is to go on. Returns the
// error of a job that has failed.
absl::Status EndSlurmRun(const std::string& folder);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SLURM_SLURM_H_
