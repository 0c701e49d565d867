// What a scoring job copies from its input to its output, such as an id.
#ifndef TROUPE_CLUSTER_SCORING_KEPT_COLUMNS_H_
#define TROUPE_CLUSTER_SCORING_KEPT_COLUMNS_H_

#include "absl/status/statusor.h"
#include "cluster/scoring/result_column.h"
#include "cluster/training/prepare/job_data.h"
#include "proto/job.pb.h"

namespace troupe {

struct KeptColumn {
  ResultColumn column;
  InputData data;
};

// If `keep` names no source, it is given that of `first_input`.
absl::StatusOr<KeptColumn> FindKeptColumn(pb::Job::Input& keep,
                                          const pb::Job::Input& first_input,
                                          const DataOptions& options);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SCORING_KEPT_COLUMNS_H_
