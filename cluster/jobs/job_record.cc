#include "cluster/jobs/job_record.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "runtime/core/status.h"
#include "runtime/io/output_file.h"

namespace troupe {
namespace {

constexpr std::chrono::seconds kProgressLineInterval{5};
constexpr size_t kMaxLogRead = size_t{1} << 20;

JobProgress ProgressOf(const pb::JobRecord& record) {
  const pb::JobRecord::Progress& proto = record.progress();
  return {.steps = proto.steps(),
          .total_steps = proto.total_steps(),
          .resumed_from_step = proto.resumed_from_step(),
          .samples_per_second = proto.samples_per_second(),
          .seconds_left = proto.seconds_left(),
          .train = {proto.train().begin(), proto.train().end()},
          .evaluate = {proto.evaluate().begin(), proto.evaluate().end()},
          .stopped = proto.stopped()};
}

}  // namespace

std::string JobInfo::state_name() const {
  return pb::JobRecord::State_Name(static_cast<int>(state));
}

pb::JobRecord NewRecord(const pb::Job& job, const JobSize& size,
                        int max_restarts) {
  pb::JobRecord record;
  *record.mutable_job() = job;
  record.set_name(job.name());
  record.set_workers(size.workers);
  record.mutable_progress()->set_total_steps(size.steps);
  record.set_max_restarts(max_restarts);
  record.set_submitted(absl::ToUnixSeconds(absl::Now()));
  return record;
}

pb::Job WithModelIn(const std::string& model_folder, pb::Job job) {
  job.set_model((std::filesystem::path(model_folder) / job.model())
                    .lexically_normal()
                    .string());
  return job;
}

void SetProgress(const JobProgress& progress, pb::JobRecord& record) {
  pb::JobRecord::Progress& proto = *record.mutable_progress();
  proto.Clear();
  proto.set_steps(progress.steps);
  proto.set_total_steps(progress.total_steps);
  proto.set_resumed_from_step(progress.resumed_from_step);
  proto.set_samples_per_second(progress.samples_per_second);
  proto.set_seconds_left(progress.seconds_left);
  proto.mutable_train()->insert(progress.train.begin(), progress.train.end());
  proto.mutable_evaluate()->insert(progress.evaluate.begin(),
                                   progress.evaluate.end());
  proto.set_stopped(progress.stopped);
}

void SetState(pb::JobRecord::State state, const std::string& note,
              pb::JobRecord& record) {
  record.set_state(state);
  record.set_note(note);
  record.clear_device();
}

void SetFailed(const absl::Status& error, pb::JobRecord& record) {
  SetState(pb::JobRecord::FAILED, std::string(error.message()), record);
  record.set_error_code(error.raw_code());
}

bool IsWorkerLoss(const absl::Status& error) {
  return absl::IsUnavailable(error) || absl::IsAborted(error);
}

void RestartOrFail(const absl::Status& loss, pb::JobRecord& record) {
  if (record.restarts() >= record.max_restarts()) {
    return SetFailed(
        Annotate(loss, absl::StrCat("it has no restarts left (--max-restarts ",
                                    record.max_restarts(), ")")),
        record);
  }
  record.set_restarts(record.restarts() + 1);
  SetState(
      pb::JobRecord::QUEUED,
      absl::StrCat("restart ", record.restarts(), " of ", record.max_restarts(),
                   record.job().has_checkpoint()
                       ? ""
                       : ", from step 0 for want of a checkpoint dir",
                   ": ", loss.message()),
      record);
}

absl::Status CheckCancellable(const pb::JobRecord& record) {
  if (!IsFinished(record) || record.state() == pb::JobRecord::CANCELLED)
    return absl::OkStatus();
  return FailedPrecondition("job ", record.id(), " has already ended, as ",
                            pb::JobRecord::State_Name(record.state()));
}

JobInfo ToInfo(const pb::JobRecord& record) {
  JobInfo info = {.id = record.id(),
                  .name = record.name(),
                  .state = static_cast<JobInfo::State>(record.state()),
                  .note = record.note(),
                  .progress = ProgressOf(record),
                  .workers = record.workers(),
                  .devices = {record.device().begin(), record.device().end()},
                  .restarts = record.restarts(),
                  .submitted = std::chrono::sys_seconds(
                      std::chrono::seconds(record.submitted()))};
  if (record.state() == pb::JobRecord::FAILED) {
    info.error = absl::Status(
        static_cast<absl::StatusCode>(std::max(record.error_code(), 1)),
        absl::StrCat("job ", info.id, " failed: ", info.note));
  } else if (record.state() == pb::JobRecord::CANCELLED) {
    info.error = Cancelled("job ", info.id, " was cancelled");
  }
  return info;
}

void JobLog::Add(const std::string& line) const {
  MakeFolderFor(path_).IgnoreError();
  const int file =
      open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (file < 0) return;
  WriteFully(file,
             absl::StrCat(absl::FormatTime("%Y-%m-%d %H:%M:%S", absl::Now(),
                                           absl::LocalTimeZone()),
                          "  ", line, "\n"));
  close(file);
}

void JobLog::AddState(const pb::JobRecord& record) const {
  std::string line = pb::JobRecord::State_Name(record.state());
  if (!record.device().empty())
    absl::StrAppend(&line, " on ", absl::StrJoin(record.device(), ", "));
  if (!record.note().empty()) absl::StrAppend(&line, ": ", record.note());
  if (!record.progress().evaluate().empty())
    absl::StrAppend(&line,
                    "; evaluation:", ScalarsText(ProgressOf(record).evaluate));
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
  const int64_t left = lseek(file, 0, SEEK_END) - std::max<int64_t>(offset, 0);
  std::string text(std::clamp<int64_t>(left, 0, kMaxLogRead), '\0');
  const ssize_t size = pread(file, text.data(), text.size(), offset);
  if (size < 0) return absl::ErrnoToStatus(errno, "cannot read " + path_);
  text.resize(size);
  return text;
}

}  // namespace troupe
