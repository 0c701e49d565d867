#ifndef TROUPE_CLUSTER_TRAINING_PREPARE_CHECK_STATE_H_
#define TROUPE_CLUSTER_TRAINING_PREPARE_CHECK_STATE_H_

#include "partition/session_graph.h"
#include "proto/job.pb.h"
#include "runtime/io/model/model.h"

namespace troupe {

// UNIMPLEMENTED if the job's checkpoints or its output would leave out state
// that its training `step` uses. `session` has the graph of `model`.
absl::Status CheckStateCanBeSaved(const pb::Job& job, const Model& model,
                                  const SessionGraph& session,
                                  CallableGraph step);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_PREPARE_CHECK_STATE_H_
