#ifndef TROUPE_CLUSTER_TRAINING_RUN_JOB_H_
#define TROUPE_CLUSTER_TRAINING_RUN_JOB_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/training/job_progress.h"
#include "proto/job.pb.h"
#include "runtime/core/cancellation.h"
#include "runtime/messaging/transport.h"

namespace troupe {

class Client;
class DataCatalog;
struct RunMetadata;

struct RunJobOptions {
  // Empty: the cluster's first workers.
  std::vector<Endpoint> workers;
  // For SuperviseJob, whose jobs change their workers: gives those that the job
  // may have from now on, which are all of `in_use` that live and others up to
  // `wanted`. Null: any of the cluster's.
  std::function<absl::StatusOr<std::vector<Endpoint>>(
      const std::vector<Endpoint>& in_use, int wanted)>
      claim_workers;
  // Cancelling it saves a checkpoint, if the job has a folder for them, and
  // ends the run with `stopped` set.
  CancellationToken* stop = nullptr;
  // Either may be null. Calls come one at a time but on any thread, and none
  // after RunJob returns. Progress comes about ten times a second.
  std::function<void(const JobProgress&)> on_progress;
  std::function<void(const std::string& line)> on_log;
  // If set, the last training step is traced into it.
  RunMetadata* trace = nullptr;
  // The job's checkpoints will go when it ends, so its user is told of none.
  bool has_scratch_checkpoints = false;
  // Has the indexes of the data, if the job has been checked or run before.
  DataCatalog* catalog = nullptr;
};

// Where the job's event files go; empty if it has no place for them.
std::string EventFolder(const pb::Job& job);

// Checks a job, resumes it from its newest good checkpoint if there is one,
// trains, writes the output and evaluates. Workers read the data by its path.
// This process reads the model and writes the checkpoints, events and output.
// The job is no sweep, and has a checkpoint dir if it is to keep its best.
absl::StatusOr<JobProgress> RunJob(const pb::Job& job,
                                   std::shared_ptr<Client> client,
                                   const RunJobOptions& options);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_RUN_JOB_H_
