#include "cluster/jobs/job_record.h"

#include <algorithm>
#include <filesystem>

#include "absl/time/clock.h"
#include "cluster/training/progress_proto.h"
#include "runtime/core/status.h"

namespace troupe {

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
  *record.mutable_progress() = EncodeProgress(progress);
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
                   CanResume(record.job())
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

std::string JobName(const pb::JobRecord& record) {
  return absl::StrCat("job ", record.id(),
                      record.name().empty() ? "" : " '" + record.name() + "'");
}

std::string WorkersText(int64_t count) {
  return absl::StrCat(count, count == 1 ? " worker" : " workers");
}

JobInfo ToInfo(const pb::JobRecord& record) {
  JobInfo info = {.id = record.id(),
                  .name = record.name(),
                  .state = static_cast<JobInfo::State>(record.state()),
                  .note = record.note(),
                  .progress = DecodeProgress(record.progress()),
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

}  // namespace troupe
