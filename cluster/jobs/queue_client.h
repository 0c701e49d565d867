#ifndef TROUPE_CLUSTER_JOBS_QUEUE_CLIENT_H_
#define TROUPE_CLUSTER_JOBS_QUEUE_CLIENT_H_

#include <memory>

#include "cluster/jobs/job_service.h"
#include "cluster/launch/cluster_options.h"

namespace troupe {

// A client's end of a standing cluster's job queue. If the master is lost, the
// call after the one that fails connects again.
absl::StatusOr<std::unique_ptr<JobService>> ConnectToJobQueue(
    const ClusterOptions& options);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_JOBS_QUEUE_CLIENT_H_
