#ifndef TROUPE_CLUSTER_TRAINING_PREPARE_STEP_SIGNATURE_H_
#define TROUPE_CLUSTER_TRAINING_PREPARE_STEP_SIGNATURE_H_

#include <string>

#include "partition/session_graph.h"
#include "proto/job.pb.h"
#include "runtime/io/model/model.h"

namespace troupe {

// The tensors that a job's step feeds, in the order of its inputs, and those
// that it fetches. `graph` holds the model's. If `substitute` is set, it is run
// in place of the signature that the step names. An error blames a part of
// `field`, which is the step's.
absl::StatusOr<Signature> SignatureOfStep(
    const pb::Job::Step& step, const std::string& field, const Model& model,
    const SessionGraph& graph, const Signature* substitute = nullptr);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_PREPARE_STEP_SIGNATURE_H_
