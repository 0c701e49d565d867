// A job's progress as it is stored and sent.
#ifndef TROUPE_CLUSTER_TRAINING_PROGRESS_PROTO_H_
#define TROUPE_CLUSTER_TRAINING_PROGRESS_PROTO_H_

#include "cluster/training/job_progress.h"
#include "proto/job_control.pb.h"

namespace troupe {

pb::JobRecord::Progress EncodeProgress(const JobProgress& progress);
JobProgress DecodeProgress(const pb::JobRecord::Progress& proto);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_PROGRESS_PROTO_H_
