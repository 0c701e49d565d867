#include "cluster/scoring/replica_group.h"

#include <utility>

#include "cluster/state/load_model.h"
#include "cluster/state/state_store.h"
#include "proto/control.pb.h"
#include "runtime/graph/codec/export.h"
#include "runtime/kernels/random/random_source.h"

namespace troupe {
namespace {

// A lane stores its results when they are this old or this large.
constexpr auto kStoreInterval = std::chrono::milliseconds(200);
constexpr size_t kStoreBytes = size_t{1} << 20;

// Has the batch draw numbers of its own, wherever and whenever it runs.
absl::Status TurnStreamsTo(int64_t batch, const ClientSession& session) {
  const TensorSource turn = TensorSource::Of(
      Tensor::Vector<std::string>({TurnOfRandomStreams(batch)}));
  std::vector<StateStore::Assignment> assignments;
  assignments.reserve(session.devices().size());
  for (const std::string& device : session.devices())
    assignments.push_back({RandomStreamsOn(device), {turn}});
  return StateStore(session).Write(assignments);
}

}  // namespace

ReplicaGroup::ReplicaGroup(const pb::Job& job, const ScoringGraph& graph,
                           std::shared_ptr<Client> client, Options options,
                           PartialResults& results)
    : job_(job),
      graph_(graph),
      client_(std::move(client)),
      options_(std::move(options)),
      results_(results),
      queue_(results.Missing(),
             static_cast<int>(options_.workers.size()) * options_.lanes),
      running_(static_cast<int>(options_.workers.size())) {
  for (int replica = 0; replica < std::ssize(options_.workers); ++replica) {
    threads_.emplace_back([this, replica] {
      Fail(RunReplica(replica));
      const LockGuard lock(mutex_);
      --running_;
      ended_.SignalAll();
    });
  }
}

ReplicaGroup::~ReplicaGroup() {
  Stop();
  threads_.clear();
}

bool ReplicaGroup::WaitUntil(Clock::time_point deadline) {
  const LockGuard lock(mutex_);
  while (running_ > 0 && ended_.WaitUntil(mutex_, deadline)) {
  }
  return running_ == 0;
}

absl::Status ReplicaGroup::status() const {
  const LockGuard lock(mutex_);
  return status_;
}

void ReplicaGroup::Fail(const absl::Status& error) {
  if (error.ok() || (absl::IsCancelled(error) && stop_.cancelled())) return;
  if (const LockGuard lock(mutex_); status_.ok()) status_ = error;
  Stop();
}

absl::StatusOr<std::shared_ptr<ClientSession>> ReplicaGroup::OpenSession(
    int replica) const {
  const std::vector<Endpoint>& workers = options_.workers[replica];
  pb::SessionConfig config;
  config.set_allow_soft_placement(true);
  config.mutable_worker()->Add(workers.begin(), workers.end());
  config.set_devices_each(graph_.workers_each);
  config.set_split(job_.split());
  config.set_device(job_.device());
  config.set_batch_rows(graph_.batching.size);
  config.set_seed(job_.seed());
  return ClientSession::Create(client_, config);
}

absl::Status ReplicaGroup::Load(ClientSession& session) {
  const LockGuard lock(loading_);
  if (stop_.cancelled() || queue_.IsEmpty()) return absl::OkStatus();
  TROUPE_RETURN_IF_ERROR(BlameField("model", LoadModel(graph_.model, session)));
  for (int i = 0; i < job_.init_size(); ++i)
    TROUPE_RETURN_IF_ERROR(
        BlameField(absl::StrCat("init[", i, "]"),
                   session.Run({}, {}, {job_.init(i)}, nullptr,
                               {.cancellation = &stop_})));
  return absl::OkStatus();
}

absl::Status ReplicaGroup::RunReplica(int replica) {
  TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<ClientSession> session,
                          OpenSession(replica));
  TROUPE_RETURN_IF_ERROR(Load(*session));
  if (stop_.cancelled() || queue_.IsEmpty()) return absl::OkStatus();
  const Batching& batching = graph_.batching;
  pb::GraphDef additions;
  additions.mutable_versions()->set_producer(kGraphVersion);
  CallableOptions short_batch;
  if (const int64_t rows = batching.rows % batching.size; rows > 0)
    short_batch = graph_.AddStep("troupe_job/last", rows, 0, additions);
  std::vector<Lane> lanes(options_.lanes);
  for (int i = 0; i < options_.lanes; ++i) {
    lanes[i] = {
        .number = replica * options_.lanes + i,
        .session = session.get(),
        .full_batch = graph_.AddStep(absl::StrCat("troupe_job/lane_", i),
                                     batching.size, i, additions),
        .short_batch = short_batch};
  }
  TROUPE_RETURN_IF_ERROR(session->Extend(std::move(additions)));
  std::vector<std::jthread> threads;
  threads.reserve(lanes.size());
  for (Lane& lane : lanes) threads.emplace_back([&] { RunLane(lane); });
  return absl::OkStatus();
}

void ReplicaGroup::RunLane(Lane& lane) {
  // It takes no batch before it is ready, so that others may have them all.
  if (graph_.batching.rows >= graph_.batching.size) {
    absl::StatusOr<std::shared_ptr<PlanHandle>> plan =
        lane.session->Compile(lane.full_batch, {.cancellation = &stop_});
    if (!plan.ok()) return Fail(BlameField("predict", plan.status()));
    lane.plan = *std::move(plan);
  }
  while (!stop_.cancelled()) {
    const std::optional<int64_t> batch = queue_.Take(lane.number);
    if (!batch) break;
    Fail(ScoreAndKeep(*batch, lane));
  }
  Fail(results_.Store(lane.record));
}

absl::Status ReplicaGroup::ScoreAndKeep(int64_t batch, Lane& lane) {
  PartialResults::Record& record = lane.record;
  if (batch != record.batches.end)
    TROUPE_RETURN_IF_ERROR(results_.Store(record));
  absl::StatusOr<std::vector<Tensor>> results = Score(batch, lane);
  if (!results.ok())
    return Annotate(results.status(),
                    "cannot score " + graph_.batching.RowsText(batch));
  TROUPE_RETURN_IF_ERROR(KeepOwnRows(batch, *results));
  TROUPE_RETURN_IF_ERROR(results_.Add(batch, *results, record));
  if (record.elements.size() >= kStoreBytes || Clock::now() >= lane.store_at ||
      record.batches.size() == job_.checkpoint().every_steps()) {
    TROUPE_RETURN_IF_ERROR(results_.Store(record));
    lane.store_at = Clock::now() + kStoreInterval;
  }
  rows_ += graph_.batching.RowsOf(batch);
  ++batches_;
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Tensor>> ReplicaGroup::Score(int64_t batch,
                                                        Lane& lane) {
  const Batching& batching = graph_.batching;
  std::shared_ptr<PlanHandle> plan = lane.plan;
  if (batching.RowsOf(batch) < batching.size) {
    TROUPE_ASSIGN_OR_RETURN(
        plan,
        lane.session->Compile(lane.short_batch, {.cancellation = &stop_}));
  }
  if (graph_.draws_random)
    TROUPE_RETURN_IF_ERROR(TurnStreamsTo(batch, *lane.session));
  std::vector<Tensor> results;
  TROUPE_RETURN_IF_ERROR(plan->Run(
      {Tensor::Scalar(batch)}, &results,
      {.cancellation = &stop_,
       .metadata = batch + 1 == batching.count() ? options_.trace : nullptr}));
  return results;
}

absl::Status ReplicaGroup::KeepOwnRows(int64_t batch,
                                       std::vector<Tensor>& results) const {
  const int64_t rows = graph_.batching.RowsOf(batch);
  const int64_t fed = graph_.takes_whole_batches ? graph_.batching.size : rows;
  for (size_t i = graph_.kept.size(); i < results.size(); ++i) {
    if (results[i].rank() == 0 || results[i].dim(0) != fed)
      return InvalidArgument(
          "the output '", graph_.columns[i].name, "' has the shape ",
          results[i].shape(), " for ", graph_.batching.RowsText(batch),
          ", and so not one row for each row of the input; fetch only the "
          "outputs that have");
    results[i] = results[i].Rows(0, rows);
  }
  return absl::OkStatus();
}

}  // namespace troupe
