#include "cluster/slurm/slurm_tools.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "cluster/child_process.h"
#include "runtime/core/status.h"
#include "runtime/io/output_file.h"
#include "runtime/io/proto_file.h"

namespace troupe {
namespace {

constexpr std::chrono::minutes kCommandTimeout{2};
constexpr char kRecordFile[] = "/record.pb";
constexpr char kCancelFile[] = "/cancelled";

}  // namespace

absl::StatusOr<std::string> RunSlurmCommand(
    const std::vector<std::string>& command) {
  const absl::StatusOr<CommandOutput> output =
      RunCommand(command, Clock::now() + kCommandTimeout);
  if (absl::IsUnavailable(output.status())) {
    return Unavailable(output.status().message(),
                       "; slurm:// needs Slurm's commands on the PATH");
  }
  TROUPE_RETURN_IF_ERROR(output.status());
  if (!output->succeeded) {
    return FailedPrecondition("Slurm: ",
                              absl::StripAsciiWhitespace(output->errors));
  }
  return output->text;
}

absl::StatusOr<std::map<JobId, SlurmState>> QuerySlurm() {
  // A user's own SQUEUE_PARTITION or the like would hide jobs.
  std::vector<std::string> command = {"env"};
  for (const char* filter :
       {"ACCOUNT", "LICENSES", "NAMES", "PARTITION", "QOS"})
    command.push_back(absl::StrCat("--unset=SQUEUE_", filter));
  command.insert(command.end(),
                 {"squeue", absl::StrCat("--user=", getuid()), "--all",
                  "--states=all", "--noheader", "--format=%i|%T|%r"});
  TROUPE_ASSIGN_OR_RETURN(const std::string text, RunSlurmCommand(command));
  std::map<JobId, SlurmState> jobs;
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    const std::vector<std::string> fields =
        absl::StrSplit(line, absl::MaxSplits('|', 2));
    if (JobId id = 0; fields.size() == 3 && absl::SimpleAtoi(fields[0], &id))
      jobs[id] = {fields[1], fields[2]};
  }
  return jobs;
}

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

}  // namespace troupe
