#include "cluster/jobs/job_files.h"

#include <set>
#include <utility>

#include "runtime/core/status.h"

namespace troupe {

absl::StatusOr<std::unique_ptr<JobFiles>> JobFiles::Open(
    const std::string& state_folder) {
  auto files = std::make_unique<JobFiles>();
  TROUPE_ASSIGN_OR_RETURN(files->folder_, StateFolder::Open(state_folder));
  TROUPE_ASSIGN_OR_RETURN(files->store_,
                          JobStore::Open(files->folder_->store_path()));
  TROUPE_ASSIGN_OR_RETURN(std::vector<pb::JobRecord> records,
                          files->store_->List());
  std::set<uint64_t> models;
  for (pb::JobRecord& record : records) {
    if (IsFinished(record)) continue;
    models.insert(record.upload());
    if (record.cancel_requested()) {
      SetState(pb::JobRecord::CANCELLED, "", record);
    } else {
      SetState(pb::JobRecord::QUEUED, "the master has started again", record);
    }
    files->recovered_.push_back(std::move(record));
  }
  TROUPE_RETURN_IF_ERROR(files->folder_->RemoveModelsExcept(models));
  return files;
}

absl::StatusOr<pb::JobRecord> JobFiles::Add(pb::JobRecord record) {
  if (const absl::Status added = store_->Add(record); !added.ok()) {
    folder_->RemoveModel(record.upload());
    return added;
  }
  NoteState(record);
  return record;
}

absl::Status JobFiles::Update(const pb::JobRecord& record) {
  TROUPE_RETURN_IF_ERROR(store_->Update(record));
  if (IsFinished(record)) folder_->RemoveModel(record.upload());
  return absl::OkStatus();
}

}  // namespace troupe
