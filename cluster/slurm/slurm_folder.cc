#include "cluster/slurm/slurm_folder.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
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
  record.set_cancel_requested(access((path_ + kCancelFile).c_str(), F_OK) == 0);
  return record;
}

absl::Status SlurmFolder::Write(const pb::JobRecord& record) const {
  return WriteFile(path_ + kRecordFile, {record.SerializeAsString()});
}

absl::Status SlurmFolder::Announce(const pb::JobRecord& record) const {
  log().AddState(record);
  TROUPE_RETURN_IF_ERROR(Write(record));
  if (std::error_code unused; IsFinished(record))
    std::filesystem::remove_all(model_path(), unused);
  return absl::OkStatus();
}

absl::Status SlurmFolder::RequestCancel(bool requested) const {
  const std::string path = path_ + kCancelFile;
  if (requested) return WriteFile(path, {});
  return absl::ErrnoToStatus(std::remove(path.c_str()) == 0 ? 0 : errno,
                             "cannot remove " + path);
}

bool SlurmFolder::Holds(const std::string& script) const {
  // By name, since hosts may mount the folder in different places.
  std::error_code unused;
  return std::filesystem::path(script).parent_path().filename() ==
         std::filesystem::weakly_canonical(path_, unused).filename();
}

}  // namespace troupe
