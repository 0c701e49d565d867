#include "cluster/slurm/slurm_folder.h"

#include <filesystem>

#include "runtime/core/status.h"
#include "runtime/io/output_file.h"
#include "runtime/io/proto_file.h"

namespace troupe {
namespace {

constexpr char kRecordFile[] = "/record.pb";
constexpr char kCancelFile[] = "/cancelled";

}  // namespace

absl::StatusOr<pb::JobRecord> SlurmFolder::Read() const {
  pb::JobRecord record;
  TROUPE_RETURN_IF_ERROR(ReadProto(path_ + kRecordFile, record));
  TROUPE_ASSIGN_OR_RETURN(const bool cancelled,
                          disk_.Exists(path_ + kCancelFile));
  record.set_cancel_requested(cancelled);
  return record;
}

absl::Status SlurmFolder::Write(const pb::JobRecord& record) const {
  return WriteFile(path_ + kRecordFile, {record.SerializeAsString()}, disk_);
}

absl::Status SlurmFolder::Announce(const pb::JobRecord& record) const {
  log().AddState(record);
  TROUPE_RETURN_IF_ERROR(Write(record));
  if (IsFinished(record)) disk_.WarnIfFailed(disk_.RemoveTree(model_path()));
  return absl::OkStatus();
}

absl::Status SlurmFolder::RequestCancel(bool requested) const {
  const std::string path = path_ + kCancelFile;
  if (requested) return WriteFile(path, {}, disk_);
  TROUPE_RETURN_IF_ERROR(disk_.Remove(path));
  return disk_.SyncFolder(path_);
}

absl::StatusOr<bool> SlurmFolder::NoteTimeLimit(int64_t first_step) const {
  const std::string path =
      absl::StrCat(path_, "/time-limit-after-", first_step);
  TROUPE_ASSIGN_OR_RETURN(const bool is_repeated, disk_.Exists(path));
  if (is_repeated) return false;
  TROUPE_RETURN_IF_ERROR(WriteFile(path, {}, disk_));
  return true;
}

absl::StatusOr<bool> SlurmFolder::Holds(const std::string& script) const {
  TROUPE_ASSIGN_OR_RETURN(const std::filesystem::path real,
                          disk_.Canonical(path_));
  // By name, since hosts may mount the folder in different places.
  return std::filesystem::path(script).parent_path().filename() ==
         real.filename();
}

std::string SlurmFolder::LinkPath(JobId id) const {
  return absl::StrCat(ParentFolder(path_), "/", id);
}

absl::Status SlurmFolder::LinkAs(JobId id) const {
  return ReplaceWithLink(LinkPath(id), std::filesystem::path(path_).filename(),
                         disk_);
}

absl::Status SlurmFolder::LinkIfUnknown(JobId id) const {
  TROUPE_ASSIGN_OR_RETURN(const bool is_known, disk_.Exists(LinkPath(id)));
  return is_known ? absl::OkStatus() : LinkAs(id);
}

}  // namespace troupe
