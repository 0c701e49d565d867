#ifndef TROUPE_CLUSTER_JOBS_JOB_PATHS_H_
#define TROUPE_CLUSTER_JOBS_JOB_PATHS_H_

#include "absl/status/status.h"
#include "proto/job.pb.h"
#include "runtime/device/file_access.h"

namespace troupe {

// Refuses a job whose data or results lie outside the allowed folders, and
// blames the field. The model is not checked, since it is uploaded.
absl::Status CheckJobPaths(const pb::Job& job, const FileAccess& files);

// Whether two jobs write checkpoints or a model to the same folder.
bool WriteToSameFolder(const pb::Job& a, const pb::Job& b);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_JOBS_JOB_PATHS_H_
