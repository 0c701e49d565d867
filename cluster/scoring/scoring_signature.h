#ifndef TROUPE_CLUSTER_SCORING_SCORING_SIGNATURE_H_
#define TROUPE_CLUSTER_SCORING_SCORING_SIGNATURE_H_

#include "partition/session_graph.h"
#include "proto/job.pb.h"
#include "runtime/io/model/model.h"

namespace troupe {

// The tensors that `step`, a job's `predict`, feeds and fetches, in its order
// and under its names. They are chosen as `troupe run` chooses them. An input
// without a name first becomes one for each of the signature's that is left, at
// the end of the step's. `graph` holds the model's.
absl::StatusOr<Signature> ScoringSignature(pb::Job::Step& step,
                                           const Model& model,
                                           const SessionGraph& graph);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SCORING_SCORING_SIGNATURE_H_
