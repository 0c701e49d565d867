#ifndef TROUPE_RUNTIME_EXECUTOR_STEP_CLIENT_H_
#define TROUPE_RUNTIME_EXECUTOR_STEP_CLIENT_H_

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runtime/executor/step_protocol.h"
#include "runtime/messaging/router.h"
#include "runtime/messaging/scheduler.h"

namespace troupe {

// Where the steps of one handle go.
struct StepRoute {
  struct Destination {
    uint32_t worker;
    uint32_t edge;
  };

  uint64_t plan = 0;
  uint64_t handle = 0;
  std::vector<StepPeer> workers;
  std::vector<std::vector<Destination>> feeds;
  std::vector<std::string> fetch_names;
  uint64_t next_step = 0;  // Guarded by the StepClient's mutex.
  std::atomic<bool> cancelled{false};
};

class ClientStep;

// A client's side of steps: it passes what arrives to the ClientSteps in
// flight. Thread-safe.
class StepClient {
 public:
  StepClient(Endpoint self, Router& router, Scheduler& scheduler)
      : self_(self), router_(router), scheduler_(scheduler) {}

  void Deliver(Message message);
  void HostLost(HostId host, const absl::Status& reason);

  // Ends the route's steps, now and to come, with CANCELLED.
  void Cancel(StepRoute& route);

 private:
  friend class ClientStep;

  // Runs `change` under the mutex, then sends the aborts that it gathered.
  template <typename Change>
  void Update(const Change& change);

  const Endpoint self_;
  Router& router_;
  Scheduler& scheduler_;
  std::mutex mutex_;  // Guards `steps_` and their state.
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, ClientStep*> steps_;
};

// One step, for one thread at a time. Destroying it aborts what is unfinished.
class ClientStep {
 public:
  // `flags` are those of Message.
  ClientStep(StepClient& client, StepRoute& route, uint8_t flags)
      : client_(client),
        route_(route),
        flags_(flags),
        fetches_(route.fetch_names.size()),
        busy_(route.workers.size(), true),
        missing_(fetches_.size() + busy_.size()) {}
  ~ClientStep();
  ClientStep(const ClientStep&) = delete;
  ClientStep& operator=(const ClientStep&) = delete;

  // Sends those of `feeds` that have values, starting the step if need be, and
  // waits for the fetches in `wanted`, or if that is null for the step's end.
  // Any error is the step's end too.
  absl::Status Advance(absl::Span<const Tensor> feeds,
                       const std::vector<int>* wanted,
                       Clock::time_point deadline, CancellationToken* token);

  // These are for after Advance has waited for them.
  Tensor TakeFetch(int index) { return std::move(fetches_[index]); }
  // Each with its worker.
  const std::vector<std::pair<int, Tensor>>& traces() const { return traces_; }

 private:
  friend class StepClient;
  using Aborts = std::vector<Message>;

  absl::Status Register();
  void SendFeeds(absl::Span<const Tensor> feeds, bool start,
                 int64_t timeout_ns);
  absl::Status Wait(Clock::time_point deadline);
  Message NewMessage(Message::Kind kind, size_t worker) const;
  void Abort(const absl::Status& reason);

  // These need the client's mutex.
  void Accept(Message& message, Aborts& aborts);
  void LoseWorker(size_t worker, const absl::Status& error, Aborts& aborts);
  void Fail(const absl::Status& error, Aborts& aborts);
  void Reconsider();

  StepClient& client_;
  StepRoute& route_;
  const uint8_t flags_;
  bool registered_ = false;
  uint64_t number_ = 0;

  // Guarded by the client's mutex.
  absl::InlinedVector<Tensor, 2> fetches_;
  absl::InlinedVector<bool, 16> busy_;  // Workers that are not yet done.
  size_t missing_;                      // Fetches and kDones.
  const std::vector<int>* wanted_ = nullptr;
  std::vector<std::pair<int, Tensor>> traces_;
  absl::Status status_;
  // Advance has what it waits for, or an error.
  std::atomic<bool> ready_{false};
  std::condition_variable changed_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_EXECUTOR_STEP_CLIENT_H_
