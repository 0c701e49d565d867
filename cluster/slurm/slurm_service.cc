// Submitting jobs to Slurm, and telling their states from Slurm's and their
// own.

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <set>

#include "absl/strings/numbers.h"
#include "actors/master/membership.h"
#include "cluster/jobs/any_job.h"
#include "cluster/jobs/state_folder.h"
#include "cluster/slurm/batch_script.h"
#include "cluster/slurm/slurm.h"
#include "cluster/slurm/slurm_folder.h"
#include "cluster/slurm/slurm_states.h"
#include "cluster/slurm/slurm_tools.h"
#include "runtime/core/status.h"
#include "runtime/io/output_file.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using Record = pb::JobRecord;
using SlurmStates = std::map<JobId, SlurmState>;

// Beside this library, as in a wheel, or in bin/ beside its folder, or else on
// the PATH.
std::string FindProgram() {
  Dl_info library = {};
  if (dladdr(reinterpret_cast<void*>(&FindProgram), &library) != 0) {
    for (const char* place : {"troupe", "../bin/troupe"}) {
      std::error_code error;
      const fs::path program = fs::canonical(
          fs::path(library.dli_fname).parent_path() / place, error);
      if (fs::is_regular_file(program, error)) return program;
    }
  }
  return "troupe";
}

// Brings the record of an unfinished job into line with what Slurm says, which
// is nothing if it does not know the job.
void Reconcile(const SlurmState& slurm, Record& record) {
  const std::string& state = slurm.state;
  const SlurmPhase phase =
      state.empty() ? SlurmPhase::kEnded : PhaseOfSlurmState(state);
  const std::string remark = "Slurm has it as " + state;
  if (phase == SlurmPhase::kWaiting) {
    SetState(
        Record::QUEUED,
        slurm.reason == "None" ? "" : "Slurm gives the reason " + slurm.reason,
        record);
  } else if (phase == SlurmPhase::kRunning || phase == SlurmPhase::kPaused) {
    SetState(Record::RUNNING, state == "RUNNING" ? "" : remark, record);
  } else if (phase != SlurmPhase::kEnded) {
    // The job's own word is then the better one.
    if (phase != SlurmPhase::kWindingDown) record.set_note(remark);
  } else if (state == "CANCELLED" || record.cancel_requested()) {
    SetState(Record::CANCELLED, "", record);
  } else {
    SetFailed(Aborted(state.empty() ? "Slurm no longer knows it"
                                    : "Slurm ended it as " + state,
                      ", and it had not finished; see its log"),
              record);
  }
}

// The jobs that were submitted to Slurm from one state folder. All that it
// knows is in their folders or with Slurm, so threads and processes may use it
// at once.
class SlurmService final : public JobService {
 public:
  SlurmService(fs::path root, std::string partition, int threads)
      : root_(std::move(root)),
        partition_(std::move(partition)),
        threads_(threads) {}

  absl::StatusOr<Record> Submit(const pb::Job& job,
                                const SubmitOptions& options) override {
    const SlurmFolder folder = NewFolder();
    absl::StatusOr<Record> record = SubmitIn(folder, job, options);
    if (!record.ok()) {
      disk_.WarnIfFailed(disk_.RemoveTree(folder.path()));
      return record;
    }
    TROUPE_RETURN_IF_ERROR(
        Annotate(folder.LinkAs(record->id()),
                 absl::StrCat("Slurm has the job as ", record->id())));
    return record;
  }

  absl::StatusOr<std::string> BatchScript(
      const pb::Job& job, const SubmitOptions& options) override {
    TROUPE_ASSIGN_OR_RETURN(const JobSize size, CheckAnyJob(job));
    TROUPE_ASSIGN_OR_RETURN(const SbatchInput input,
                            ScriptFor(NewFolder(), job, size, options));
    return input.script;
  }

  absl::StatusOr<std::vector<Record>> List() override {
    std::set<JobId> ids;
    TROUPE_ASSIGN_OR_RETURN(const auto names, disk_.ListIfPresent(root_));
    for (const std::string& name : names) {
      if (JobId id = 0; absl::SimpleAtoi(name, &id)) ids.insert(id);
    }
    std::optional<SlurmStates> states;
    std::vector<Record> records;
    for (JobId id : ids) {
      absl::StatusOr<Record> record = Look(id, states);
      if (absl::IsNotFound(record.status())) continue;
      TROUPE_ASSIGN_OR_RETURN(records.emplace_back(), std::move(record));
    }
    return records;
  }

  absl::StatusOr<Record> Get(JobId id) override {
    std::optional<SlurmStates> states;
    return Look(id, states);
  }

  absl::StatusOr<std::string> ReadLog(JobId id, int64_t offset) override {
    TROUPE_RETURN_IF_ERROR(Read(id).status());
    return FolderOf(id).log().Read(offset);
  }

  absl::Status Cancel(JobId id) override {
    TROUPE_ASSIGN_OR_RETURN(const Record record, Get(id));
    if (IsFinished(record)) return CheckCancellable(record);
    // First, so that the job does not take the signal for a pre-emption.
    TROUPE_RETURN_IF_ERROR(FolderOf(id).RequestCancel(true));
    const absl::Status status = CancelInSlurm(id);
    if (!status.ok()) disk_.WarnIfFailed(FolderOf(id).RequestCancel(false));
    return status;
  }

  // Slurm's controller is shared by everybody.
  Clock::duration poll_interval(Clock::duration waited) const override {
    return std::clamp<Clock::duration>(waited / 20, std::chrono::seconds(2),
                                       std::chrono::seconds(30));
  }

 private:
  SlurmFolder NewFolder() const {
    return SlurmFolder(root_ / absl::StrCat("job-", absl::Hex(RandomName())));
  }

  SlurmFolder FolderOf(JobId id) const {
    return SlurmFolder(root_ / absl::StrCat(id));
  }

  absl::StatusOr<SbatchInput> ScriptFor(const SlurmFolder& folder,
                                        const pb::Job& job, const JobSize& size,
                                        const SubmitOptions& options) const {
    return WriteBatchScript(
        {.name = job.name(),
         .partition = partition_,
         .tasks = size.workers,
         .threads = threads_,
         .can_resume = CanResume(job),
         .options = options.sbatch,
         .program = options.program.empty() ? FindProgram() : options.program,
         .folder = folder.path(),
         .log = folder.log_path(),
         .needs_gpus = job.device() == kGpuChoice});
  }

  absl::StatusOr<Record> SubmitIn(const SlurmFolder& folder, const pb::Job& job,
                                  const SubmitOptions& options) const {
    TROUPE_ASSIGN_OR_RETURN(const JobSize size, CheckAnyJob(job));
    TROUPE_ASSIGN_OR_RETURN(const SbatchInput input,
                            ScriptFor(folder, job, size, options));
    TROUPE_ASSIGN_OR_RETURN(
        const pb::Job copied,
        CopyModel(job, [&](const std::string& path, const FileRange& contents) {
          return WriteCopy(folder.model_path() + "/" + path, contents);
        }));
    Record record = NewRecord(copied, size, options.max_restarts);
    TROUPE_RETURN_IF_ERROR(folder.Announce(record));
    TROUPE_RETURN_IF_ERROR(WriteFile(folder.script_path(), {input.script}));
    TROUPE_ASSIGN_OR_RETURN(const JobId id,
                            SubmitToSlurm(folder.script_path(), input.options));
    record.set_id(id);
    return record;
  }

  absl::StatusOr<Record> Read(JobId id) const {
    absl::StatusOr<Record> record = FolderOf(id).Read();
    if (absl::IsNotFound(record.status())) {
      return NotFound("there is no job ", id, " in ", root_.string(),
                      "; 'troupe jobs' lists them");
    }
    if (record.ok()) record->set_id(id);
    return record;
  }

  // Asks Slurm only if it must and `states` does not yet hold the answer.
  absl::StatusOr<Record> Look(JobId id,
                              std::optional<SlurmStates>& states) const {
    TROUPE_ASSIGN_OR_RETURN(Record record, Read(id));
    if (IsFinished(record)) return record;
    if (!states) {
      TROUPE_ASSIGN_OR_RETURN(states, QuerySlurm());
      // The job may have finished just before Slurm answered.
      return Look(id, states);
    }
    const SlurmFolder folder = FolderOf(id);
    const auto found = states->find(id);
    // The controller forgets a job some minutes after its end.
    SlurmState slurm =
        found != states->end() ? found->second : AccountedState(id);
    TROUPE_ASSIGN_OR_RETURN(const bool is_ours, folder.Holds(slurm.script));
    if (!is_ours || (found == states->end() &&
                     PhaseOfSlurmState(slurm.state) != SlurmPhase::kEnded))
      slurm = {};
    Reconcile(slurm, record);
    // A job that is unknown here may be alive on another cluster that shares
    // the folder, so it keeps its record and its model.
    if (IsFinished(record) && !slurm.state.empty())
      TROUPE_RETURN_IF_ERROR(folder.Announce(record));
    return record;
  }

  const FileSystem& disk_ = FileSystem::Local();
  const fs::path root_;
  const std::string partition_;
  const int threads_;
};

}  // namespace

absl::StatusOr<std::string> SlurmStateFolder() {
  for (const auto& [variable, below] :
       {std::pair("TROUPE_SLURM_STATE", ""),
        std::pair("XDG_STATE_HOME", "troupe/slurm"),
        std::pair("HOME", ".local/state/troupe/slurm")}) {
    const char* value = std::getenv(variable);
    if (value == nullptr || *value == '\0') continue;
    if (*value == '/') return (fs::path(value) / below).string();
    TROUPE_ASSIGN_OR_RETURN(const fs::path here,
                            FileSystem::Local().Canonical("."));
    return (here / value / below).string();
  }
  return FailedPrecondition(
      "there is no home folder for Slurm jobs; set TROUPE_SLURM_STATE to a "
      "folder that the nodes share");
}

absl::StatusOr<std::unique_ptr<JobService>> OpenSlurm(
    const std::string& partition, int threads) {
  TROUPE_ASSIGN_OR_RETURN(fs::path root, SlurmStateFolder());
  return std::make_unique<SlurmService>(std::move(root), partition, threads);
}

}  // namespace troupe
