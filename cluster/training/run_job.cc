#include "cluster/training/run_job.h"

#include <algorithm>
#include <utility>

#include "actors/client/client.h"
#include "cluster/state/load_model.h"
#include "cluster/training/job_state.h"
#include "cluster/training/phase_runner.h"
#include "cluster/training/prepare/job_size.h"
#include "cluster/training/stall_watch.h"
#include "cluster/training/trained_model.h"
#include "runtime/core/mutex.h"
#include "runtime/io/event_file.h"
#include "runtime/io/model/model_swap.h"

namespace troupe {
namespace {

using Seconds = std::chrono::duration<double>;

// Workers run about this long for one message, which so is also how long a stop
// waits. Results do not depend on it.
constexpr Seconds kStretch(0.1);
// Quick steps can turn slow at once, as when a machine gets busy.
constexpr double kMaxStretchSteps = 200;

std::string EventFolder(const pb::Job& job) {
  if (!job.tensorboard().empty()) return job.tensorboard();
  const std::string& parent =
      job.output().empty() ? job.checkpoint().dir() : job.output();
  return parent.empty() ? "" : parent + "/logs";
}

// Takes one job from its last checkpoint to its outputs, on the calling thread.
// Only Log is also called by the StallWatch's thread, and the options'
// callbacks never overlap.
class Runner {
 public:
  Runner(const pb::Job& job, const JobGraph& graph, ClientSession& session,
         const RunJobOptions& options)
      : job_(job),
        graph_(graph),
        session_(session),
        options_(options),
        state_(graph, session),
        progress_{.total_steps = graph.size.steps},
        train_(graph.train, session),
        evaluate_(graph.evaluate, session) {}

  absl::StatusOr<JobProgress> Run() {
    TROUPE_RETURN_IF_ERROR(Load());
    TROUPE_RETURN_IF_ERROR(Resume());
    TROUPE_RETURN_IF_ERROR(WithLastCheckpoint(OpenEvents()));
    TROUPE_RETURN_IF_ERROR(WithLastCheckpoint(Train()));
    progress_.stopped = progress_.steps < progress_.total_steps;
    // The last checkpoint comes before this, so that training can go on from
    // it.
    if (!progress_.stopped)
      TROUPE_RETURN_IF_ERROR(WithLastCheckpoint(Conclude()));
    if (!progress_.stopped && !job_.output().empty()) {
      TROUPE_RETURN_IF_ERROR(WithLastCheckpoint(BlameField(
          "output", WriteTrainedModel(graph_, session_, job_.output()))));
      Log("wrote the trained model to " + job_.output());
    }
    if (!progress_.stopped && job_.has_evaluate())
      TROUPE_RETURN_IF_ERROR(WithLastCheckpoint(Evaluate()));
    if (progress_.stopped) {
      Log(absl::StrCat(
          "stopped at step ", progress_.steps,
          checkpoints_ != nullptr
              ? " and saved; the job's next run resumes there"
              : "; the job has no checkpoint dir, so nothing was saved"));
    }
    return progress_;
  }

 private:
  bool ShouldStop() const {
    return options_.stop != nullptr && options_.stop->cancelled();
  }

  void Log(const std::string& line) {
    const LockGuard lock(callback_mutex_);
    if (options_.on_log) options_.on_log(line);
  }

  std::function<void(const std::string&)> Logger() {
    return [this](const std::string& line) { Log(line); };
  }

  absl::Status Load() {
    TROUPE_RETURN_IF_ERROR(
        BlameField("model", LoadModel(graph_.model, session_)));
    TROUPE_RETURN_IF_ERROR(session_.Extend(graph_.additions));
    for (int i = 0; i < job_.init_size(); ++i)
      TROUPE_RETURN_IF_ERROR(
          BlameField(absl::StrCat("init[", i, "]"),
                     session_.Run({}, {}, {job_.init(i)}, nullptr)));
    TROUPE_RETURN_IF_ERROR(BlameField("train", train_.Compile()));
    TROUPE_RETURN_IF_ERROR(BlameField("evaluate", evaluate_.Compile()));
    for (const std::string& warning : graph_.warnings)
      Log("warning: " + warning);
    for (const std::string& note : graph_.notes) Log("note: " + note);
    for (const std::string& note : train_.Notes()) Log("note: " + note);
    TROUPE_RETURN_IF_ERROR(state_.Prepare());
    // A folder that cannot be written should show now, and not after the
    // training.
    if (!job_.output().empty())
      TROUPE_RETURN_IF_ERROR(
          BlameField("output", PrepareForSavedModel(job_.output())));
    return absl::OkStatus();
  }

  absl::Status Conclude() {
    TROUPE_RETURN_IF_ERROR(train_.End());
    return graph_.before_output.empty()
               ? absl::OkStatus()
               : session_.Run({}, {}, graph_.before_output, nullptr);
  }

  void SetLastOutputs(JobOutputs outputs) {
    last_outputs_ = std::move(outputs);
    SetFigures(last_outputs_, progress_.train, progress_.train_arrays);
  }

  absl::Status Resume() {
    std::optional<JobCheckpoint> newest;
    if (job_.has_checkpoint()) {
      TROUPE_ASSIGN_OR_RETURN(
          checkpoints_,
          CheckpointFolder::Open(
              job_, graph_.model,
              {graph_.train.rows, graph_.train.blocks_of_order}, Logger()));
      TROUPE_ASSIGN_OR_RETURN(newest, checkpoints_->ReadNewest());
    }
    if (newest) {
      TROUPE_ASSIGN_OR_RETURN(JobOutputs outputs, state_.Restore(*newest));
      SetLastOutputs(std::move(outputs));
      progress_.steps = progress_.resumed_from_step = newest->step;
      Log(absl::StrCat("resumed from step ", newest->step, ", from ",
                       checkpoints_->PrefixOf(newest->step)));
    } else {
      TROUPE_RETURN_IF_ERROR(train_.Begin());
    }
    if (progress_.steps > progress_.total_steps)
      Log(absl::StrCat("warning: the job asks for only ", progress_.total_steps,
                       " steps, so its results are those of the checkpoint"));
    return absl::OkStatus();
  }

  absl::Status OpenEvents() {
    if (const std::string folder = EventFolder(job_); !folder.empty()) {
      TROUPE_ASSIGN_OR_RETURN(events_, EventWriter::Create(folder));
    }
    return absl::OkStatus();
  }

  absl::Status Train() {
    const int64_t save_every = job_.checkpoint().every_steps() > 0
                                   ? job_.checkpoint().every_steps()
                                   : graph_.train.steps_an_epoch();
    StallWatch watch(*session_.client(), options_.stop, Logger());
    int64_t count = 1;
    Seconds step_time(0);
    // The first step also reads the data, so the rate counts from its end.
    int64_t timed_from_step = progress_.steps;
    double timed_rows = 0;
    Clock::time_point timed_from = Clock::now();
    while (progress_.steps < progress_.total_steps && !ShouldStop()) {
      const int64_t first = progress_.steps;
      int64_t steps = train_.StepsAlike(
          first, std::min(count, progress_.total_steps - first));
      if (checkpoints_ != nullptr)
        steps = std::min(steps, save_every - first % save_every);
      const bool is_last = first + steps == progress_.total_steps;
      if (options_.trace != nullptr && is_last && steps > 1) --steps;
      RunMetadata* trace =
          first + 1 == progress_.total_steps ? options_.trace : nullptr;
      const Clock::time_point start = Clock::now();
      watch.Begin(first, std::chrono::duration_cast<Clock::duration>(step_time *
                                                                     steps));
      TROUPE_ASSIGN_OR_RETURN(
          JobOutputs outputs,
          train_.Run(first, steps,
                     {.cancellation = &watch.abandon(), .metadata = trace}));
      SetLastOutputs(std::move(outputs));
      timed_rows += static_cast<double>(steps * train_.RowsOf(first));
      watch.End();
      const Clock::time_point now = Clock::now();
      progress_.steps += steps;
      step_time = Seconds(now - start) / steps;
      count = static_cast<int64_t>(std::clamp(
          kStretch / step_time, 1.0,
          std::min(4.0 * static_cast<double>(count), kMaxStretchSteps)));
      const double steps_per_second =
          static_cast<double>(progress_.steps - timed_from_step) /
          Seconds(now - timed_from).count();
      progress_.samples_per_second =
          timed_rows / Seconds(now - timed_from).count();
      progress_.seconds_left =
          static_cast<double>(progress_.total_steps - progress_.steps) /
          steps_per_second;
      if (first == progress_.resumed_from_step)
        std::tie(timed_from_step, timed_rows, timed_from) =
            std::tuple(progress_.steps, 0, now);
      if (checkpoints_ != nullptr)
        TROUPE_RETURN_IF_ERROR(
            progress_.steps % save_every == 0 ? Save() : checkpoints_->Poll());
      TROUPE_RETURN_IF_ERROR(Report(now));
    }
    TROUPE_RETURN_IF_ERROR(Save());
    return checkpoints_ != nullptr ? checkpoints_->Finish() : absl::OkStatus();
  }

  absl::Status Save() {
    // One capture at a time, so that steps copy no more than one allows.
    if (checkpoints_ != nullptr) TROUPE_RETURN_IF_ERROR(checkpoints_->Finish());
    TROUPE_ASSIGN_OR_RETURN(JobState::Taken taken,
                            state_.Take(progress_.steps, last_outputs_));
    if (checkpoints_ == nullptr) return absl::OkStatus();
    TROUPE_RETURN_IF_ERROR(
        checkpoints_->StartWriting(std::move(taken.checkpoint)));
    taken.steps_may_run.wait();
    return absl::OkStatus();
  }

  absl::Status Report(Clock::time_point now) {
    if (now < next_report_ && progress_.steps < progress_.total_steps)
      return absl::OkStatus();
    next_report_ =
        now + std::chrono::duration_cast<Clock::duration>(kStretch / 2);
    if (const LockGuard lock(callback_mutex_); options_.on_progress)
      options_.on_progress(progress_);
    std::map<std::string, double> scalars = progress_.train;
    scalars["samples_per_second"] = progress_.samples_per_second;
    return WriteEvent("train/", scalars);
  }

  absl::Status WriteEvent(const std::string& scope,
                          const std::map<std::string, double>& scalars) {
    if (events_ == nullptr) return absl::OkStatus();
    std::vector<std::pair<std::string, float>> tagged;
    for (const auto& [name, value] : scalars)
      tagged.emplace_back(scope + name, static_cast<float>(value));
    return events_->WriteScalars(progress_.steps, tagged);
  }

  absl::Status Evaluate() {
    const JobPhase& phase = graph_.evaluate;
    TROUPE_RETURN_IF_ERROR(evaluate_.Begin());
    JobOutputs outputs;
    std::map<std::string, double> sums;
    for (int64_t step = 0; step < phase.steps_an_epoch(); ++step) {
      progress_.stopped = ShouldStop();
      if (progress_.stopped) return absl::OkStatus();
      TROUPE_ASSIGN_OR_RETURN(outputs, evaluate_.Run(step, 1));
      if (phase.accumulates) continue;
      for (const auto& [name, value] : outputs)
        sums[name] += value.scalar<double>() *
                      static_cast<double>(evaluate_.RowsOf(step));
    }
    for (const auto& [name, sum] : sums)
      outputs[name] = Tensor::Scalar(sum / static_cast<double>(phase.rows));
    SetFigures(outputs, progress_.evaluate, progress_.evaluate_arrays);
    TROUPE_RETURN_IF_ERROR(evaluate_.End());
    return WriteEvent("evaluate/", progress_.evaluate);
  }

  // Adds to an error where the job would resume.
  absl::Status WithLastCheckpoint(const absl::Status& status) {
    if (status.ok() || checkpoints_ == nullptr) return status;
    checkpoints_->Finish().IgnoreError();
    if (checkpoints_->saved_step() == 0) return status;
    return absl::Status(
        status.code(),
        absl::StrCat(status.message(), ". The last good checkpoint is ",
                     checkpoints_->PrefixOf(checkpoints_->saved_step())));
  }

  const pb::Job& job_;
  const JobGraph& graph_;
  ClientSession& session_;
  const RunJobOptions& options_;
  Mutex callback_mutex_;  // Keeps calls of the options' callbacks apart.
  JobState state_;
  JobProgress progress_;
  Clock::time_point next_report_;
  PhaseRunner train_;
  PhaseRunner evaluate_;
  JobOutputs last_outputs_;
  std::unique_ptr<EventWriter> events_;
  std::unique_ptr<CheckpointFolder> checkpoints_;
};

}  // namespace

absl::StatusOr<JobProgress> RunJob(const pb::Job& job,
                                   std::shared_ptr<Client> client,
                                   const RunJobOptions& options) {
  TROUPE_ASSIGN_OR_RETURN(Model model, ReadJobModel(job));
  TROUPE_ASSIGN_OR_RETURN(const JobSize size, SizeOfJob(job, model));
  const Replication replication = ReplicationOf(job, size);
  pb::SessionConfig config;
  config.set_allow_soft_placement(true);
  config.mutable_worker()->Add(options.workers.begin(), options.workers.end());
  config.set_replicas(replication.replicas);
  config.set_devices_each(replication.devices_each);
  config.set_microbatches(replication.microbatches);
  config.set_split(job.split());
  config.set_device(job.device());
  config.set_shard_optimizer(job.shard_optimizer());
  config.set_batch_rows(job.batch_size());
  config.set_seed(job.seed());
  const absl::StatusOr<std::shared_ptr<ClientSession>> session =
      ClientSession::Create(std::move(client), config);
  if (absl::IsInvalidArgument(session.status()))
    return BlameField("split", session.status());
  if (absl::IsFailedPrecondition(session.status()) && !job.device().empty())
    return BlameField("device", session.status());
  TROUPE_RETURN_IF_ERROR(session.status());
  std::vector<DeviceInfo> devices;
  for (const std::string& name : (*session)->devices())
    devices.push_back(
        {.name = name,
         .is_accelerator = (*session)->is_accelerator()[devices.size()]});
  TROUPE_ASSIGN_OR_RETURN(
      const JobGraph graph,
      JobGraph::Build(job, std::move(model), std::move(devices)));
  return Runner(job, graph, **session, options).Run();
}

}  // namespace troupe
