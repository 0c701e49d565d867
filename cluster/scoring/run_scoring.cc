#include "cluster/scoring/run_scoring.h"

#include <algorithm>
#include <utility>

#include "actors/client/client.h"
#include "actors/master/membership.h"
#include "cluster/launch/cluster_name.h"
#include "cluster/scoring/replica_group.h"
#include "cluster/scoring/result_file.h"
#include "cluster/scoring/scoring_files.h"
#include "cluster/scoring/scoring_graph.h"
#include "cluster/scoring/scoring_identity.h"
#include "cluster/training/prepare/scoring_fields.h"
#include "cluster/training/stall_watch.h"
#include "runtime/device/cpu_device.h"

namespace troupe {
namespace {

constexpr auto kProgressInterval = std::chrono::milliseconds(100);

// Takes one job from its partial results to its output, on the calling thread.
// Only Log is also called by the StallWatch's thread.
class Scorer {
 public:
  Scorer(const pb::Job& job, const ScoringGraph& graph,
         std::shared_ptr<Client> client, const RunJobOptions& options)
      : job_(job),
        graph_(graph),
        client_(std::move(client)),
        options_(options) {}

  absl::StatusOr<JobProgress> Run() {
    TROUPE_ASSIGN_OR_RETURN(ReplicaGroup::Options group, Arrange());
    const absl::StatusOr<std::list<FileLock>> locks = ClaimScoringFiles(job_);
    TROUPE_RETURN_IF_ERROR(BlameField("predict.out", locks.status()));
    TROUPE_ASSIGN_OR_RETURN(const ScoringIdentity identity,
                            IdentityOf(job_, graph_));
    TROUPE_RETURN_IF_ERROR(Resume(identity));
    absl::Status status = ScoreMissing(std::move(group));
    status.Update(results_->Close());
    if (status.ok() && results_->Missing().empty())
      status = WriteOutput(identity);
    progress_.stopped = status.ok() ? !results_->Missing().empty()
                                    : absl::IsCancelled(status) && ShouldStop();
    if (status.ok() && !progress_.stopped) {
      TROUPE_RETURN_IF_ERROR(results_->Remove());
      return progress_;
    }
    const std::string outlook = LeavePartialResults();
    if (!progress_.stopped)
      return WithSuffix(status, outlook.empty() ? "" : ". " + outlook);
    Log(outlook.empty() ? "stopped, with nothing saved"
                        : "stopped. " + outlook);
    return progress_;
  }

 private:
  bool ShouldStop() const {
    return options_.stop != nullptr && options_.stop->cancelled();
  }

  bool IsResumable() const { return graph_.state_changer.empty(); }

  void Log(const std::string& line) {
    const LockGuard lock(callback_mutex_);
    if (options_.on_log) options_.on_log(line);
  }

  void Report() {
    const LockGuard lock(callback_mutex_);
    if (options_.on_progress) options_.on_progress(progress_);
  }

  absl::StatusOr<std::vector<Endpoint>> FindWorkers() const {
    if (!options_.workers.empty()) return options_.workers;
    TROUPE_ASSIGN_OR_RETURN(const pb::ClusterStatus members,
                            client_->CallMaster(pb::MembersRequest()));
    std::vector<pb::DeviceDescription> devices;
    std::vector<Endpoint> workers;
    for (const pb::WorkerStatus& worker : members.worker()) {
      if (worker.lost()) continue;
      devices.push_back(worker.description());
      if (MeetsChoice(worker.description(), job_.device()))
        workers.push_back(worker.ref().endpoint());
    }
    TROUPE_RETURN_IF_ERROR(BlameField(
        "device", CheckChoice(devices, job_.device(), graph_.size.workers)));
    if (std::ssize(workers) >= graph_.size.workers) return workers;
    const std::string lack =
        absl::StrCat("the job needs ", graph_.size.workers,
                     " workers, but the cluster has ", workers.size());
    if (members.worker_size() >= graph_.size.workers)
      return Unavailable(lack, " that are not lost; start more");
    return BlameField(job_.replicas() > 1 ? "replicas"
                      : job_.split() > 1  ? "split"
                                          : "model",
                      InvalidArgument(lack, "; start more, or use --cluster ",
                                      graph_.size.local_cluster));
  }

  absl::StatusOr<ReplicaGroup::Options> Arrange() {
    for (const std::string& warning : graph_.warnings)
      Log("warning: " + warning);
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Endpoint> workers, FindWorkers());
    ReplicaGroup::Options group = {.trace = options_.trace};
    const int each = graph_.workers_each;
    for (auto first = workers.begin();
         workers.end() - first >= each &&
         std::ssize(group.workers) < std::max(job_.replicas(), 1);
         first += each)
      group.workers.emplace_back(first, first + each);
    if (group.workers.empty())
      return InvalidArgument("a replica needs ", each,
                             " workers, but the job was given ",
                             workers.size());
    const int at_once = job_.predict().batches_at_once();
    group.lanes = at_once > 0 ? at_once : each;
    if (!IsResumable()) {
      Log(absl::StrCat(
          "warning: ", graph_.state_changer,
          " changes the model's state, so one replica scores one batch after "
          "another, and an interrupted job starts again from its first row",
          at_once > 1 ? "; --threads N gives that replica more cores" : ""));
      group.workers.resize(1);
      group.lanes = 1;
    } else if (graph_.draws_random && std::exchange(group.lanes, 1) > each) {
      Log("note: the model draws random numbers, so a replica scores one batch "
          "at a time; more replicas use more cores");
    }
    progress_.replicas = static_cast<int>(group.workers.size());
    return group;
  }

  void CountStored() {
    progress_.steps = results_->stored_batches();
    progress_.scored_rows = results_->stored_rows();
  }

  absl::Status Resume(const ScoringIdentity& identity) {
    TROUPE_ASSIGN_OR_RETURN(
        results_, PartialResults::Open(
                      {.path = PartialResultsPath(job_),
                       .identity = identity,
                       .batching = graph_.batching,
                       .columns = graph_.columns,
                       .resumes = IsResumable(),
                       .log = [this](const std::string& line) { Log(line); }}));
    CountStored();
    progress_.total_steps = graph_.batching.count();
    progress_.resumed_from_step = progress_.steps;
    if (progress_.steps > 0)
      Log(absl::StrCat("resumed with ", *progress_.scored_rows, " of ",
                       graph_.batching.rows, " rows scored, from ",
                       results_->path()));
    return absl::OkStatus();
  }

  absl::Status ScoreMissing(ReplicaGroup::Options options) {
    const int64_t missing = progress_.total_steps - progress_.steps;
    if (missing == 0) return absl::OkStatus();
    if (std::ssize(options.workers) > missing) options.workers.resize(missing);
    options.lanes = static_cast<int>(std::min<int64_t>(
        options.lanes, (missing - 1) / std::ssize(options.workers) + 1));
    const int64_t resumed_rows = *progress_.scored_rows;
    StallWatch watch(*client_, /*stop=*/nullptr,
                     [this](const std::string& line) { Log(line); });
    ReplicaGroup group(job_, graph_, client_, std::move(options), *results_);
    // Loading the model takes time too, so once that can be told apart, the
    // rate counts from the first report.
    Clock::time_point timed_from = Clock::now();
    Clock::time_point last_report = timed_from;
    Clock::duration longest_gap(0);
    int64_t untimed_rows = 0;
    for (bool has_ended = false; !has_ended;) {
      if (ShouldStop()) group.Stop();
      has_ended = group.WaitUntil(Clock::now() + kProgressInterval);
      const int64_t steps = progress_.resumed_from_step + group.batches();
      if (steps == progress_.steps) continue;
      const Clock::time_point now = Clock::now();
      const int64_t rows = group.rows();
      const double rate =
          static_cast<double>(rows - untimed_rows) /
          std::chrono::duration<double>(now - timed_from).count();
      if (progress_.steps == progress_.resumed_from_step)
        std::tie(timed_from, untimed_rows) = std::pair(now, rows);
      progress_.steps = steps;
      progress_.scored_rows = resumed_rows + rows;
      if (rate > 0) {
        progress_.samples_per_second = rate;
        progress_.seconds_left =
            static_cast<double>(graph_.batching.rows - resumed_rows - rows) /
            rate;
      }
      longest_gap =
          std::max(longest_gap, now - std::exchange(last_report, now));
      watch.Begin(steps, longest_gap);
      Report();
    }
    return group.status();
  }

  absl::Status WriteOutput(const ScoringIdentity& identity) {
    TROUPE_ASSIGN_OR_RETURN(const uint64_t data, IdentityOfData(graph_));
    if (data != identity.data) {
      is_stale_ = true;
      return FailedPrecondition(
          "an input file changed while the job read it, so the results may be "
          "of two versions; run the job again");
    }
    const std::string& out = job_.predict().out();
    TROUPE_RETURN_IF_ERROR(
        BlameField("predict.out",
                   WriteResultFile(out, *results_, {.token = options_.stop})));
    Log(absl::StrCat("wrote ", graph_.batching.rows, " rows to ", out));
    return absl::OkStatus();
  }

  // Removes them if they are of no use, and else says what they hold.
  std::string LeavePartialResults() {
    CountStored();
    if (progress_.steps > 0 && IsResumable() && !is_stale_)
      return absl::StrCat("The ", *progress_.scored_rows,
                          " rows that are scored are kept in ",
                          results_->path(), ", and the next run resumes there");
    FileSystem::Local().WarnIfFailed(results_->Remove());
    progress_.steps = 0;
    progress_.scored_rows = 0;
    return "";
  }

  const pb::Job& job_;
  const ScoringGraph& graph_;
  const std::shared_ptr<Client> client_;
  const RunJobOptions& options_;
  Mutex callback_mutex_;  // Keeps calls of the options' callbacks apart.
  JobProgress progress_;
  std::unique_ptr<PartialResults> results_;
  bool is_stale_ = false;
};

}  // namespace

absl::StatusOr<JobSize> CheckScoringJob(const pb::Job& job, Indexing indexing) {
  TROUPE_ASSIGN_OR_RETURN(const ScoringGraph graph,
                          ScoringGraph::Build(job, indexing));
  return graph.size;
}

absl::StatusOr<JobProgress> RunScoringJob(const pb::Job& job,
                                          std::shared_ptr<Client> client,
                                          const RunJobOptions& options) {
  TROUPE_ASSIGN_OR_RETURN(
      const ScoringGraph graph,
      ScoringGraph::Build(job, {options.catalog, options.stop}));
  return Scorer(job, graph, std::move(client), options).Run();
}

void ShareCoresByBatches(pb::Job& job, ClusterOptions& cluster) {
  const absl::StatusOr<ClusterName> name =
      ClusterName::Parse(cluster.cluster, cluster.split, cluster.device);
  if (!job.has_predict() || cluster.threads != 0 || !name.ok() ||
      name->kind != ClusterName::Kind::kLocal ||
      !(name->device.empty() || name->device == kCpuChoice))
    return;
  cluster.threads = 1;
  if (job.predict().batches_at_once() == 0)
    job.mutable_predict()->set_batches_at_once(std::clamp(
        AvailableCores() / std::max(job.replicas(), 1), 1, kMostBatchesAtOnce));
}

}  // namespace troupe
