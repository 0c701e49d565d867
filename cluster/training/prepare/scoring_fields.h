#ifndef TROUPE_CLUSTER_TRAINING_PREPARE_SCORING_FIELDS_H_
#define TROUPE_CLUSTER_TRAINING_PREPARE_SCORING_FIELDS_H_

#include "absl/status/status.h"
#include "proto/job.pb.h"

namespace troupe {

inline constexpr int kMostBatchesAtOnce = 256;

// The part of CheckJobFields that is only for a job with `predict`. For any
// other, it refuses the fields that only `predict` has.
absl::Status CheckScoringFields(const pb::Job& job);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_PREPARE_SCORING_FIELDS_H_
