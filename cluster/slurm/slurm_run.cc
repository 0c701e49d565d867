// What runs inside a Slurm allocation.

#include <cstdlib>
#include <thread>

#include "absl/strings/numbers.h"
#include "cluster/jobs/run/supervise.h"
#include "cluster/launch/connection.h"
#include "cluster/mpi/load_mpi.h"
#include "cluster/slurm/slurm.h"
#include "cluster/slurm/slurm_folder.h"
#include "cluster/slurm/slurm_states.h"
#include "cluster/slurm/slurm_tools.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

using Record = pb::JobRecord;

constexpr std::chrono::seconds kProgressWriteInterval{2};
constexpr std::chrono::minutes kTimeForController{10};
constexpr std::chrono::seconds kControllerInterval{5};

absl::StatusOr<Record> ReadOwnRecord(const SlurmFolder& folder) {
  const char* variable = std::getenv("SLURM_JOB_ID");
  JobId id = 0;
  if (variable == nullptr || !absl::SimpleAtoi(variable, &id)) {
    return FailedPrecondition(
        "this command is for the batch script of 'troupe submit --cluster "
        "slurm://PARTITION'");
  }
  TROUPE_ASSIGN_OR_RETURN(Record record, folder.Read());
  record.set_id(id);
  return record;
}

absl::StatusOr<JobProgress> RunAndReport(const SlurmFolder& folder,
                                         Record& record,
                                         std::shared_ptr<Client> client,
                                         CancellationToken& stop) {
  JobLog log = folder.log();
  Clock::time_point next_write;
  const auto report = [&](const JobProgress& progress) {
    log.AddProgress(progress);
    SetProgress(progress, record);
    if (Clock::now() < next_write) return;
    next_write = Clock::now() + kProgressWriteInterval;
    // The job matters more than news of its progress.
    FileSystem::Local().WarnIfFailed(folder.Write(record));
  };
  return SuperviseJob(
      WithModelIn(folder.model_path(), record.job()), std::move(client),
      {.stop = &stop,
       .on_progress = report,
       .on_log = [&](const std::string& line) { log.Add(line); }});
}

// Every rank has the same `error`, and the first tells the user. A missing
// plug-in or driver would be missing again, so the job is not requeued for one.
absl::Status FailAtStart(const SlurmFolder& folder, Record& record,
                         const absl::Status& error) {
  if (absl::NullSafeStringView(std::getenv("SLURM_PROCID")) == "0" &&
      !IsWorkerLoss(error) && !IsFinished(record) &&
      !record.cancel_requested()) {
    FileSystem::Local().WarnIfFailed(folder.LinkIfUnknown(record.id()));
    SetFailed(error, record);
    FileSystem::Local().WarnIfFailed(folder.Announce(record));
  }
  return error;
}

// Jobs go on while the controller is restarted, and may end meanwhile.
absl::StatusOr<SlurmState> AwaitStateOf(JobId id) {
  const Clock::time_point deadline = Clock::now() + kTimeForController;
  while (true) {
    absl::StatusOr<std::map<JobId, SlurmState>> states = QuerySlurm();
    if (states.ok()) return (*states)[id];
    if (Clock::now() >= deadline) return states.status();
    std::this_thread::sleep_for(kControllerInterval);
  }
}

}  // namespace

std::string SlurmMpiType() {
  if (const char* type = std::getenv("SLURM_MPI_TYPE");
      type != nullptr && *type != '\0')
    return type;
  const absl::StatusOr<LoadedMpi> mpi = LoadMpi();
  return mpi.ok() ? mpi->slurm_type : "none";
}

// A record that is left RUNNING tells EndSlurmRun that the run was cut short,
// and its `stopped` that this was in good order.
absl::Status RunSlurmRank(const std::string& path, ClusterOptions options,
                          CancellationToken& stop) {
  const SlurmFolder folder(path);
  TROUPE_ASSIGN_OR_RETURN(Record record, ReadOwnRecord(folder));
  options.cluster = record.workers() > 1 ? "mpi://" : "local://1";
  options.device = record.job().device();
  const absl::StatusOr<std::shared_ptr<Connection>> opened =
      Connection::Open(options);
  if (!opened.ok()) return FailAtStart(folder, record, opened.status());
  const std::shared_ptr<Connection>& connection = *opened;
  if (!connection->client().ok()) return connection->Serve();
  if (IsFinished(record) || record.cancel_requested()) return absl::OkStatus();
  // `troupe submit` may have been killed just after Slurm took the job.
  FileSystem::Local().WarnIfFailed(folder.LinkIfUnknown(record.id()));
  SetState(Record::RUNNING, "", record);
  record.mutable_progress()->set_stopped(false);
  TROUPE_RETURN_IF_ERROR(folder.Announce(record));

  const absl::StatusOr<JobProgress> result =
      RunAndReport(folder, record, *connection->client(), stop);
  if (result.ok()) SetProgress(*result, record);
  if (result.ok() && result->stopped) return folder.Write(record);
  if (result.ok()) {
    SetState(Record::SUCCEEDED, "", record);
  } else if (IsWorkerLoss(result.status()) || stop.cancelled()) {
    return result.status();
  } else {
    SetFailed(result.status(), record);
  }
  return folder.Announce(record);
}

// The ranks may yet write the record, so this leaves it alone.
absl::StatusOr<bool> RequeueAtTimeLimit(const std::string& path) {
  const SlurmFolder folder(path);
  TROUPE_ASSIGN_OR_RETURN(const Record record, ReadOwnRecord(folder));
  const Record::Progress& progress = record.progress();
  if (record.state() != Record::RUNNING || record.cancel_requested() ||
      !CanResume(record.job()) ||
      progress.steps() == progress.resumed_from_step())
    return false;
  TROUPE_ASSIGN_OR_RETURN(auto states, QuerySlurm());
  if (!states[record.id()].IsTimedOut()) return false;
  TROUPE_ASSIGN_OR_RETURN(const bool is_new,
                          folder.NoteTimeLimit(progress.resumed_from_step()));
  if (!is_new) return false;
  TROUPE_RETURN_IF_ERROR(RequeueInSlurm(record.id(), /*is_timed_out=*/true));
  folder.log().Add("it reached its time limit, and will resume");
  return true;
}

absl::Status EndSlurmRun(const std::string& path) {
  const SlurmFolder folder(path);
  TROUPE_ASSIGN_OR_RETURN(Record record, ReadOwnRecord(folder));
  if (IsFinished(record)) return ToInfo(record).error;
  if (record.cancel_requested()) {
    SetState(Record::CANCELLED, "", record);
    return folder.Announce(record);
  }
  // If Slurm is itself requeueing or cancelling the job, its word stands.
  TROUPE_ASSIGN_OR_RETURN(const SlurmState slurm, AwaitStateOf(record.id()));
  if (PhaseOfSlurmState(slurm.state) != SlurmPhase::kRunning &&
      !slurm.IsTimedOut())
    return absl::OkStatus();

  // A run that keeps some progress is free, so a job can outlast any number of
  // time limits and still cannot go round for ever.
  const Record::Progress& progress = record.progress();
  if (slurm.IsTimedOut() && !CanResume(record.job())) {
    SetFailed(
        DeadlineExceeded("it reached its time limit, and has no checkpoint dir "
                         "to resume from; give it one, or a longer --time"),
        record);
  } else if (record.state() != Record::RUNNING || !progress.stopped()) {
    RestartOrFail(
        Unavailable(slurm.IsTimedOut()
                        ? "it reached its time limit before it could save"
                        : "a rank died or could not start"),
        record);
  } else if (!CanResume(record.job()) ||
             progress.steps() == progress.resumed_from_step()) {
    RestartOrFail(Aborted("it was stopped with no new step saved"), record);
  } else {
    SetState(Record::QUEUED, "it was told to stop, and will resume", record);
  }
  TROUPE_RETURN_IF_ERROR(folder.Announce(record));
  if (IsFinished(record)) return ToInfo(record).error;
  const absl::Status requeued = RequeueInSlurm(record.id(), slurm.IsTimedOut());
  if (requeued.ok()) return requeued;
  SetFailed(Annotate(requeued, "it could not be requeued"), record);
  TROUPE_RETURN_IF_ERROR(folder.Announce(record));
  return requeued;
}

}  // namespace troupe
