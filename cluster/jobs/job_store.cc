#include "cluster/jobs/job_store.h"

#include <sqlite3.h>

#include "absl/cleanup/cleanup.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

constexpr int kSchemaVersion = 1;
// Someone may be reading the file with the sqlite3 shell.
constexpr int kBusyTimeoutMs = 2000;

// The name and state repeat the record's, for people who query the file.
constexpr char kSchema[] = R"(
  CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    record BLOB NOT NULL);
)";

}  // namespace

absl::StatusOr<std::unique_ptr<JobStore>> JobStore::Open(
    const std::string& path) {
  std::unique_ptr<JobStore> store(new JobStore(path));
  if (sqlite3_open(path.empty() ? ":memory:" : path.c_str(),
                   &store->database_) != SQLITE_OK)
    return store->LastError();
  sqlite3_busy_timeout(store->database_, kBusyTimeoutMs);
  // FULL would not sync the removal of the journal, which is the commit.
  TROUPE_RETURN_IF_ERROR(store->Run("PRAGMA synchronous = EXTRA").status());
  TROUPE_RETURN_IF_ERROR(store->PrepareSchema());
  return store;
}

JobStore::~JobStore() { sqlite3_close(database_); }

absl::Status JobStore::PrepareSchema() {
  TROUPE_ASSIGN_OR_RETURN(const auto rows, Run("PRAGMA user_version"));
  const int64_t version = rows.empty() ? 0 : rows[0].id();
  if (version == kSchemaVersion) return absl::OkStatus();
  if (version != 0) {
    return FailedPrecondition(
        path_, " has schema version ", version,
        " and this program knows version ", kSchemaVersion,
        "; use the Troupe that wrote it, or another --state");
  }
  const std::string sql = absl::StrCat(
      "BEGIN;", kSchema, "PRAGMA user_version = ", kSchemaVersion, "; COMMIT;");
  return sqlite3_exec(database_, sql.c_str(), nullptr, nullptr, nullptr) ==
                 SQLITE_OK
             ? absl::OkStatus()
             : LastError();
}

absl::Status JobStore::Add(pb::JobRecord& record) {
  TROUPE_RETURN_IF_ERROR(
      Run("INSERT INTO jobs (name, state, record) VALUES (?2, ?3, ?4)", record)
          .status());
  record.set_id(sqlite3_last_insert_rowid(database_));
  return absl::OkStatus();
}

absl::Status JobStore::Update(const pb::JobRecord& record) {
  return Run("UPDATE jobs SET state = ?3, record = ?4 WHERE id = ?1", record)
      .status();
}

absl::StatusOr<pb::JobRecord> JobStore::Get(int64_t id) {
  pb::JobRecord key;
  key.set_id(id);
  TROUPE_ASSIGN_OR_RETURN(
      auto rows, Run("SELECT id, record FROM jobs WHERE id = ?1", key));
  if (rows.empty())
    return NotFound("there is no job ", id, "; 'troupe jobs' lists them");
  return std::move(rows[0]);
}

JobStore::Records JobStore::List() {
  return Run("SELECT id, record FROM jobs ORDER BY id");
}

JobStore::Records JobStore::Run(const char* sql,
                                const pb::JobRecord& parameters) {
  const std::string bytes = parameters.SerializeAsString();
  const std::string& state = pb::JobRecord::State_Name(parameters.state());
  sqlite3_stmt* statement = nullptr;
  if (sqlite3_prepare_v2(database_, sql, -1, &statement, nullptr) != SQLITE_OK)
    return LastError();
  const absl::Cleanup finalize = [statement] { sqlite3_finalize(statement); };
  sqlite3_bind_int64(statement, 1, parameters.id());
  sqlite3_bind_text(statement, 2, parameters.name().c_str(), -1, nullptr);
  sqlite3_bind_text(statement, 3, state.c_str(), -1, nullptr);
  sqlite3_bind_blob64(statement, 4, bytes.data(), bytes.size(), nullptr);

  std::vector<pb::JobRecord> records;
  int outcome = SQLITE_OK;
  while ((outcome = sqlite3_step(statement)) == SQLITE_ROW) {
    const int64_t id = sqlite3_column_int64(statement, 0);
    const void* blob = sqlite3_column_blob(statement, 1);
    pb::JobRecord& record = records.emplace_back();
    if (blob != nullptr &&
        !record.ParseFromArray(blob, sqlite3_column_bytes(statement, 1)))
      return DataLoss(path_, ": the record of job ", id,
                      " is damaged; delete its row");
    record.set_id(id);
  }
  if (outcome != SQLITE_DONE) return LastError();
  return records;
}

absl::Status JobStore::LastError() const {
  const std::string message =
      absl::StrCat("the job store ", path_, ": ", sqlite3_errmsg(database_));
  switch (sqlite3_errcode(database_)) {
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
      return DataLoss(message, "; restore it, or choose another --state");
    case SQLITE_FULL:
      return ResourceExhausted(message);
    default:
      return FailedPrecondition(message);
  }
}

}  // namespace troupe
