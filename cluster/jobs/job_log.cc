#include "cluster/jobs/job_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

constexpr std::chrono::seconds kProgressLineInterval{5};
constexpr size_t kMaxLogRead = size_t{1} << 20;

}  // namespace

absl::Status JobLog::Append(const std::string& text) const {
  TROUPE_RETURN_IF_ERROR(disk_.MakeFolder(ParentFolder(path_)));
  TROUPE_ASSIGN_OR_RETURN(
      const std::unique_ptr<OpenFile> file,
      OpenFile::Open(disk_, path_, O_WRONLY | O_CREAT | O_APPEND));
  TROUPE_RETURN_IF_ERROR(file->Write(text));
  return file->Close();
}

void JobLog::Add(const std::string& line) const {
  const std::string time =
      absl::FormatTime("%Y-%m-%d %H:%M:%S", absl::Now(), absl::LocalTimeZone());
  disk_.WarnIfFailed(Append(absl::StrCat(time, "  ", line, "\n")));
}

void JobLog::AddState(const pb::JobRecord& record) const {
  std::string line = pb::JobRecord::State_Name(record.state());
  if (!record.device().empty())
    absl::StrAppend(&line, " on ", absl::StrJoin(record.device(), ", "));
  if (!record.note().empty()) absl::StrAppend(&line, ": ", record.note());
  if (const JobProgress result = ToInfo(record).progress;
      !result.evaluate.empty())
    absl::StrAppend(&line, "; evaluation:", ScalarsText(result.evaluate),
                    ArraysText(result.evaluate_arrays));
  Add(line);
}

void JobLog::AddProgress(const JobProgress& progress) {
  if (Clock::now() < next_progress_ && progress.steps < progress.total_steps)
    return;
  next_progress_ = Clock::now() + kProgressLineInterval;
  Add(ProgressText(progress));
}

absl::StatusOr<std::string> JobLog::Read(int64_t offset) const {
  const int file = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) {
    if (errno == ENOENT) return "";
    return absl::ErrnoToStatus(errno, "cannot open " + path_);
  }
  const absl::Cleanup close_file = [file] { close(file); };
  const int64_t end = lseek(file, 0, SEEK_END);
  if (end < 0) return absl::ErrnoToStatus(errno, "cannot read " + path_);
  const int64_t left = end - std::max<int64_t>(offset, 0);
  std::string text(std::clamp<int64_t>(left, 0, kMaxLogRead), '\0');
  const ssize_t size = pread(file, text.data(), text.size(), offset);
  if (size < 0) return absl::ErrnoToStatus(errno, "cannot read " + path_);
  text.resize(size);
  return text;
}

}  // namespace troupe
