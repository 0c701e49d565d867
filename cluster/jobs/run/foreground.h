#ifndef TROUPE_CLUSTER_JOBS_RUN_FOREGROUND_H_
#define TROUPE_CLUSTER_JOBS_RUN_FOREGROUND_H_

#include <optional>

#include "absl/status/statusor.h"
#include "cluster/launch/cluster_options.h"
#include "cluster/training/run_job.h"

namespace troupe {

// Runs a job from this process. If neither `cluster` nor the environment names
// a cluster, it gets as many local workers as it can use.
//
// Under MPI every rank calls this, even with a job that could not be read. The
// ranks other than 0 serve, and give nothing.
absl::StatusOr<std::optional<JobProgress>> RunInForeground(
    const absl::StatusOr<pb::Job>& job, ClusterOptions cluster,
    const RunJobOptions& options);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_JOBS_RUN_FOREGROUND_H_
