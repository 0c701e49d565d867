#ifndef TROUPE_CLUSTER_JOBS_JOB_FILES_H_
#define TROUPE_CLUSTER_JOBS_JOB_FILES_H_

#include <memory>
#include <string>
#include <vector>

#include "cluster/jobs/job_store.h"
#include "cluster/jobs/state_folder.h"

namespace troupe {

// All that a job queue keeps on disk: the records, and the folder with the logs
// and models. Its functions block. Not thread-safe.
class JobFiles {
 public:
  // Takes up the unfinished jobs of the last master, which become queued or
  // cancelled. With an empty `state_folder`, jobs end with this process.
  static absl::StatusOr<std::unique_ptr<JobFiles>> Open(
      const std::string& state_folder);

  // Those jobs. Their new states are not yet stored.
  const std::vector<pb::JobRecord>& recovered() const { return recovered_; }

  // Stores a new job, which gets its id, or else removes its model.
  absl::StatusOr<pb::JobRecord> Add(pb::JobRecord record);

  // Stores the record. Once a finished one is stored, its model is removed.
  absl::Status Update(const pb::JobRecord& record);

  // Adds the record's state to the job's own log.
  void NoteState(const pb::JobRecord& record) const {
    folder_->LogOf(record.id()).AddState(record);
  }

  JobStore& store() { return *store_; }
  StateFolder& folder() { return *folder_; }

 private:
  std::unique_ptr<StateFolder> folder_;
  std::unique_ptr<JobStore> store_;
  std::vector<pb::JobRecord> recovered_;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_JOBS_JOB_FILES_H_
