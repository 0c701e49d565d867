// The two ends of the requests to a standing cluster's job queue.
#ifndef TROUPE_CLUSTER_JOBS_QUEUE_PROTOCOL_H_
#define TROUPE_CLUSTER_JOBS_QUEUE_PROTOCOL_H_

#include <memory>

#include "cluster/jobs/job_service.h"
#include "cluster/launch/cluster_options.h"

namespace troupe {

class Host;
class JobQueue;

// Spawns the actor that answers for `queue`. Clients find it by its index, so
// it must be the host's third, after the master and its client.
absl::Status ServeJobQueue(Host& host, std::shared_ptr<JobQueue> queue);

// If the master is lost, the call after the one that fails connects again.
absl::StatusOr<std::unique_ptr<JobService>> ConnectToJobQueue(
    const ClusterOptions& options);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_JOBS_QUEUE_PROTOCOL_H_
