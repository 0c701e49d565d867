#ifndef TROUPE_CLUSTER_SCORING_REPLICA_GROUP_H_
#define TROUPE_CLUSTER_SCORING_REPLICA_GROUP_H_

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "actors/client/client_session.h"
#include "cluster/scoring/partial_results.h"
#include "cluster/scoring/scoring_graph.h"
#include "runtime/core/mutex.h"

namespace troupe {

// The replicas of a scoring job, at work on the batches that `results` lacks.
// Each is a session of its own, and they share nothing but the list of batches.
// A replica has some lanes, each of which is a thread here that runs one batch
// at a time. The first error ends them all. Thread-safe.
class ReplicaGroup {
 public:
  struct Options {
    std::vector<std::vector<Endpoint>> workers;  // For each replica.
    int lanes = 1;
    RunMetadata* trace = nullptr;  // For the last batch.
  };

  // Starts them. The references must outlive this.
  ReplicaGroup(const pb::Job& job, const ScoringGraph& graph,
               std::shared_ptr<Client> client, Options options,
               PartialResults& results);
  ~ReplicaGroup();

  // Abandons the batches that are running. Those that are done get stored.
  void Stop() { stop_.Cancel(); }

  // Whether all have ended by `deadline`.
  bool WaitUntil(Clock::time_point deadline);
  absl::Status status() const;  // A stop is no error.

  // What they have scored so far, stored or not.
  int64_t batches() const { return batches_; }
  int64_t rows() const { return rows_; }

 private:
  // Each lane has readers of its own, which so can read ahead.
  struct Lane {
    int number = 0;  // Among all replicas' lanes.
    ClientSession* session = nullptr;
    CallableOptions full_batch;
    CallableOptions short_batch;
    std::shared_ptr<PlanHandle> plan;  // Of `full_batch`.
    PartialResults::Record record;
    Clock::time_point store_at;  // The first batch is stored at once.
  };

  absl::Status RunReplica(int replica);
  absl::StatusOr<std::shared_ptr<ClientSession>> OpenSession(int replica) const;
  absl::Status Load(ClientSession& session);
  void RunLane(Lane& lane);
  absl::Status ScoreAndKeep(int64_t batch, Lane& lane);
  absl::StatusOr<std::vector<Tensor>> Score(int64_t batch, Lane& lane);
  // Cuts the padding from results that have a row for each row fed.
  absl::Status KeepOwnRows(int64_t batch, std::vector<Tensor>& results) const;
  void Fail(const absl::Status& error);

  const pb::Job& job_;
  const ScoringGraph& graph_;
  const std::shared_ptr<Client> client_;
  const Options options_;
  PartialResults& results_;
  BatchQueue queue_;
  CancellationToken stop_;
  std::atomic<int64_t> batches_{0};
  std::atomic<int64_t> rows_{0};
  // Workers of one process share the files that they are lent for loading.
  Mutex loading_;

  mutable Mutex mutex_;
  CondVar ended_;
  int running_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::jthread> threads_;  // Only its own life cycle touches these.
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SCORING_REPLICA_GROUP_H_
