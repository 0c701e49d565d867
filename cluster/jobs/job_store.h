#ifndef TROUPE_CLUSTER_JOBS_JOB_STORE_H_
#define TROUPE_CLUSTER_JOBS_JOB_STORE_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/job_control.pb.h"

struct sqlite3;

namespace troupe {

// Jobs' records in an SQLite database. A change is on disk when its call
// returns. Not thread-safe.
class JobStore {
 public:
  // Makes the file if it is missing. An empty path keeps the records in memory.
  static absl::StatusOr<std::unique_ptr<JobStore>> Open(
      const std::string& path);

  JobStore(const JobStore&) = delete;
  JobStore& operator=(const JobStore&) = delete;
  ~JobStore();

  // Gives the record an id that no job has had.
  absl::Status Add(pb::JobRecord& record);
  absl::Status Update(const pb::JobRecord& record);

  absl::StatusOr<pb::JobRecord> Get(int64_t id);
  absl::StatusOr<std::vector<pb::JobRecord>> List();  // By id.

 private:
  using Records = absl::StatusOr<std::vector<pb::JobRecord>>;

  explicit JobStore(std::string path) : path_(std::move(path)) {}

  absl::Status PrepareSchema();
  // Runs a statement, with those of the parameters ?1 (id), ?2 (name), ?3
  // (state) and ?4 (the whole record) that it has. Each row that it gives is an
  // id and perhaps a record.
  Records Run(const char* sql, const pb::JobRecord& parameters = {});
  absl::Status LastError() const;

  const std::string path_;
  sqlite3* database_ = nullptr;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_JOBS_JOB_STORE_H_
