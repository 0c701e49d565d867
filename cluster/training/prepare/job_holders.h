#ifndef TROUPE_CLUSTER_TRAINING_PREPARE_JOB_HOLDERS_H_
#define TROUPE_CLUSTER_TRAINING_PREPARE_JOB_HOLDERS_H_

#include <vector>

#include "cluster/state/state_holder.h"
#include "proto/job.pb.h"
#include "runtime/graph/graph.h"
#include "runtime/io/model/model.h"

namespace troupe {

// The variables and tables that a job saves: the model's own, and those of the
// calls that its training `step` inlines. If the job saves anything, state that
// would be left out is UNIMPLEMENTED.
absl::StatusOr<std::vector<StateHolder>> HoldersOf(const pb::Job& job,
                                                   const Model& model,
                                                   const Graph& step);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_PREPARE_JOB_HOLDERS_H_
