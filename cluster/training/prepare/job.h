#ifndef TROUPE_CLUSTER_TRAINING_PREPARE_JOB_H_
#define TROUPE_CLUSTER_TRAINING_PREPARE_JOB_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "cluster/training/prepare/monitor.h"
#include "proto/job.pb.h"

namespace troupe {

class CancellationToken;
class DataCatalog;
struct ClusterOptions;
struct Model;

// Parses a job file and makes its paths absolute; they are relative to the
// file. A mistake is reported with its file and line. The model and data are
// not opened.
absl::StatusOr<pb::Job> ReadJob(const std::string& path);

// The same, for a job that is to run on that cluster. The flags' split and
// device take the place of the job's, and those of the cluster string's.
absl::StatusOr<pb::Job> ReadJob(const std::string& path,
                                const ClusterOptions& cluster);

// The same for a job that has no file, whose paths are relative to the working
// folder.
absl::StatusOr<pb::Job> CompleteJob(pb::Job job, const ClusterOptions& cluster);

// Whether a run of the job goes on from where the last was stopped.
inline bool CanResume(const pb::Job& job) {
  return job.has_checkpoint() || job.has_predict();
}

// Checks what can be told from the job alone.
absl::Status CheckJobFields(const pb::Job& job);

// Checks the job's fields first.
absl::StatusOr<Model> ReadJobModel(const pb::Job& job);

struct JobSize {
  int workers = 1;  // For all its replicas.
  int64_t steps = 0;
  std::string local_cluster;  // A "local://" that has those workers.
  Monitor monitor;
};

// For the pass over a job's data that indexes it, which may take minutes.
struct Indexing {
  // Keeps the indexes for the next look at the job, if it is given.
  DataCatalog* catalog = nullptr;
  const CancellationToken* stop = nullptr;  // Ends the pass as CANCELLED.
};

// Checks a job against its model and its data, as far as compiling its steps.
// Nothing is run or written.
absl::StatusOr<JobSize> CheckJob(const pb::Job& job, Indexing indexing = {});

// `error`, as the fault of a field such as "train.input[1].file".
absl::Status BlameField(const std::string& field, const absl::Status& error);

// `error` with more at the end of its message. It blames the same field.
absl::Status WithSuffix(const absl::Status& error, const std::string& suffix);

// The field that `error` blames, or else nothing.
std::string BlamedField(const absl::Status& error);

// If `error`, from CheckJob or RunJob, blames a field, adds the line that the
// field has in the job file at `path`.
absl::Status LocateInJobFile(const std::string& path,
                             const absl::Status& error);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_PREPARE_JOB_H_
