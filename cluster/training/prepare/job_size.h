#ifndef TROUPE_CLUSTER_TRAINING_PREPARE_JOB_SIZE_H_
#define TROUPE_CLUSTER_TRAINING_PREPARE_JOB_SIZE_H_

#include <string>
#include <vector>

#include "cluster/training/prepare/job.h"
#include "partition/distribute/replicate/replicate.h"
#include "runtime/io/model/model.h"

namespace troupe {

// How the model's graph and the job's replicas lie on a cluster. `steps` is
// left unset.
absl::StatusOr<JobSize> SizeOfJob(const pb::Job& job, const Model& model);
Replication ReplicationOf(const pb::Job& job, const JobSize& size);

// What a replica would have without a split. SizeOfJob must have succeeded.
int UnsplitDevicesEach(const Model& model);

// The devices of its local cluster.
absl::StatusOr<std::vector<std::string>> DevicesOf(const JobSize& size);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_PREPARE_JOB_SIZE_H_
