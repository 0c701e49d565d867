// The insides of a StepServer, for its source files.
#ifndef TROUPE_RUNTIME_EXECUTOR_STEPS_SERVED_STEP_H_
#define TROUPE_RUNTIME_EXECUTOR_STEPS_SERVED_STEP_H_

#include <memory>
#include <utility>
#include <vector>

#include "runtime/executor/dataflow.h"
#include "runtime/executor/steps/step_server.h"

namespace troupe {

// All but the first four members are under the server's lock.
struct StepServer::Plan {
  // Whom to ask about something that is held for a step.
  struct Owner {
    Endpoint client = 0;
    Endpoint parent = 0;  // Who started it, if anybody has.
    bool is_old = false;  // It was here at the last inquiry.
  };
  // What the root of a branch has heard of it.
  struct Relay {
    Owner owner;
    WorkerRange workers;
    size_t expected = 0;  // A kDone from each child, and its own.
    std::vector<std::pair<WorkerRange, uint8_t>> done;  // With their flags.
  };
  struct Reservation {
    Owner owner;
    std::shared_ptr<Admission::Ticket> ticket;
  };

  const uint64_t id;
  const std::shared_ptr<const Program> program;
  const std::vector<StepPeer> peers;
  const std::shared_ptr<Admission::History> history;

  absl::Status broken;  // Why no step can finish any more.
  uint32_t link_epoch = 0;
  absl::Status last_cut;  // What began that epoch.
  absl::flat_hash_map<StepKey, Reservation> reservations;
  absl::flat_hash_map<StepKey, Relay> relays;
  absl::flat_hash_map<StepKey, std::unique_ptr<Step>> active;
  std::vector<std::unique_ptr<Step>> idle;  // With their kernels, for reuse.
  int most_active = 0;                      // Since there were none.
};

// A worker's part of one step, from the first message about it to its kDone.
// It is a task of the scheduler whenever it has something to do, so one thread
// at a time runs it.
class StepServer::Step final : public Scheduler::Task, public Outbox {
 public:
  Step(StepServer& server, const Program& program)
      : server_(server), source_(program) {
    source_.stop.aborted = &aborted_;
  }

  absl::Status Bind();

  // These need the server's lock. Those that return true ask to be scheduled.
  void Open(StepKey key, Endpoint client);
  // Whether the kStart would begin it, and not end it at once.
  bool WouldRun(const Plan& plan, const Message& start) const;
  // `is_relayed`: others answer for the rest of a kStart's workers.
  bool Accept(const std::shared_ptr<Plan>& plan, Message& message,
              bool is_relayed);
  bool Abort(const absl::Status& reason);
  // For one that is parked because a kernel waits for another step.
  bool Retry() { return std::exchange(is_blocked_, false) && Wake(); }
  void Close(Plan& plan);  // Makes it one of the plan's idle steps.
  bool started() const { return plan_ != nullptr; }
  Plan::Owner& holder() { return holder_; }
  std::vector<const Node*> Awaited() const;

  void Run() override;
  void Add(int peer, Parcel parcel) override;
  absl::Status Flush() override;

 private:
  bool Wake() { return started() && !std::exchange(scheduled_, true); }
  Message NewMessage(Message::Kind kind, Endpoint destination) const;
  void Finish(absl::Status status);
  // What the client is to have of `done`, which may not go straight to it.
  static void SendResults(StepServer& server, Message& done);

  StepServer& server_;

  // Under the server's lock; the first ten are constant while it runs.
  StepKey key_;
  std::shared_ptr<Plan> plan_;                 // Set from kStart to the end.
  std::shared_ptr<Admission::Ticket> ticket_;  // If it has reserved.
  Endpoint client_ = 0;
  uint8_t flags_ = 0;
  bool is_refused_ = false;  // It came with an old link epoch.
  Endpoint parent_ = 0;
  WorkerRange workers_;  // Those that its kDone answers for.
  bool is_in_tree_ = false;
  bool is_relayed_ = false;
  Plan::Owner holder_;
  bool scheduled_ = false;  // Queued or running.
  bool is_blocked_ = false;
  std::vector<Parcel> inbox_;
  absl::Status abort_reason_;
  std::atomic<bool> aborted_{false};

  // For the one thread that runs the step.
  FunctionSource source_;
  std::unique_ptr<Dataflow> flow_;
  bool begun_ = false;
  bool advanced_ = false;
  std::vector<Parcel> arrived_;
  std::vector<Parcel> fetches_;
  std::vector<std::pair<int, Message>> batches_;  // By peer.
  std::vector<NodeTiming> trace_;
};

// What must wait until the lock is released. Declare it before the guard.
struct StepServer::Aftermath {
  ~Aftermath() {
    for (Step* step : runnable) server.host_.scheduler.Schedule(step);
    for (Message& message : messages) server.Send(std::move(message));
  }

  StepServer& server;
  std::vector<Step*> runnable;
  std::vector<Message> messages;
  std::vector<std::shared_ptr<void>> dropped;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_EXECUTOR_STEPS_SERVED_STEP_H_
