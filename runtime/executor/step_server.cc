#include "runtime/executor/step_server.h"

#include <mutex>
#include <set>
#include <utility>

#include "runtime/device/flush_denormals.h"
#include "runtime/executor/dataflow.h"
#include "runtime/graph/plan_attrs.h"

namespace troupe {
namespace {

// Which steps of one handle have started. It tells data that is early for its
// step, and must be kept, from data that is late, and must be dropped.
class StartedSteps {
 public:
  bool Contains(uint64_t step) const {
    return step < all_below_ || ahead_.contains(step);
  }

  void Add(uint64_t step) {
    if (step != all_below_) {
      ahead_.insert(step);
      return;
    }
    for (++all_below_; !ahead_.empty() && ahead_.erase(all_below_) > 0;)
      ++all_below_;
  }

  Endpoint client = 0;

 private:
  uint64_t all_below_ = 0;
  std::set<uint64_t> ahead_;
};

using StepKey = std::pair<uint64_t, uint64_t>;  // Handle and step.

}  // namespace

struct StepServer::Plan {
  uint64_t id = 0;
  std::shared_ptr<const Program> program;
  std::vector<StepPeer> peers;
  absl::Status broken;  // Why no step can finish any more.
  absl::flat_hash_map<uint64_t, StartedSteps> started;  // By handle.
  absl::flat_hash_map<StepKey, std::unique_ptr<Step>> active;
  std::vector<std::unique_ptr<Step>> idle;  // With their kernels, for reuse.
};

class StepServer::Step final : public Scheduler::Task, public Outbox {
 public:
  Step(StepServer& server, const Program& program)
      : server_(server), source_(program) {
    source_.stop.aborted = &aborted_;
  }

  absl::Status Bind() {
    TROUPE_ASSIGN_OR_RETURN(
        flow_, Dataflow::Bind(source_.program.graph, "", source_, this));
    return absl::OkStatus();
  }

  // These need the server's lock. Those that return true ask to be scheduled.
  void Open(StepKey key) {
    key_ = key;
    owner = StepOwner(key.first, key.second);
  }

  bool Accept(const std::shared_ptr<Plan>& plan, Message& message) {
    for (Parcel& parcel : message.parcels) inbox_.push_back(std::move(parcel));
    if (message.kind == Message::Kind::kStart && plan_ == nullptr) {
      plan_ = plan;
      client_ = message.source;
      flags_ = message.flags;
      source_.stop.deadline = DeadlineAfter(
          std::chrono::nanoseconds(std::max<int64_t>(message.timeout_ns, 0)));
      if (!plan->broken.ok()) return Abort(plan->broken);
    }
    return message.status.ok() ? Wake() : Abort(message.status);
  }

  bool Abort(const absl::Status& reason) {
    abort_reason_.Update(reason);
    aborted_ = true;
    return Wake();
  }

  bool started() const { return plan_ != nullptr; }
  std::vector<const Node*> Awaited() const {
    return started() && !scheduled_ ? flow_->AwaitedTransfers()
                                    : std::vector<const Node*>();
  }

  void Run() override {
    const FlushDenormals flush;
    absl::Status status;
    if (!std::exchange(begun_, true)) {
      if (flow_ == nullptr) status = Bind();
      source_.trace = (flags_ & Message::kTrace) != 0 ? &trace_ : nullptr;
      if (status.ok()) flow_->Begin();
      advanced_ = false;
    }
    while (status.ok() && !flow_->finished()) {
      {
        std::lock_guard lock(server_.lock_);
        if (aborted_) break;
        if (inbox_.empty() && advanced_) {
          scheduled_ = false;
          return;
        }
        inbox_.swap(arrived_);
      }
      for (Parcel& parcel : arrived_)
        status.Update(flow_->Receive(std::move(parcel)));
      arrived_.clear();
      if (status.ok()) status = flow_->Advance();
      advanced_ = true;
    }
    Finish(std::move(status));
  }

  void Add(int peer, Parcel parcel) override {
    if (peer == kClientPeer && (flags_ & Message::kStreamFetches) == 0)
      return fetches_.push_back(std::move(parcel));
    auto batch =
        std::find_if(batches_.begin(), batches_.end(),
                     [&](const auto& entry) { return entry.first == peer; });
    if (batch == batches_.end()) {
      const Endpoint destination =
          peer == kClientPeer ? client_ : plan_->peers[peer].endpoint;
      batch = batches_.emplace(
          batch, peer, NewMessage(Message::Kind::kTensors, destination));
    }
    batch->second.parcels.push_back(std::move(parcel));
  }

  absl::Status Flush() override {
    absl::Status status;
    for (auto& [peer, message] : batches_) {
      if (server_.Send(std::move(message))) continue;
      status.Update(peer == kClientPeer
                        ? Cancelled("the client is lost")
                        : WorkerLost(plan_->peers[peer].device));
    }
    batches_.clear();
    return status;
  }

 private:
  bool Wake() { return started() && !std::exchange(scheduled_, true); }

  Message NewMessage(Message::Kind kind, Endpoint destination) const {
    return {.kind = kind,
            .source = server_.self_,
            .destination = destination,
            .plan = plan_->id,
            .handle = key_.first,
            .step = key_.second};
  }

  void Finish(absl::Status status) {
    const bool completed = status.ok() && flow_->finished();
    if (!completed && flow_ != nullptr) flow_->Abandon();
    Message done = NewMessage(Message::Kind::kDone, client_);
    if (completed)
      done.parcels.assign(std::make_move_iterator(fetches_.begin()),
                          std::make_move_iterator(fetches_.end()));
    if (source_.trace != nullptr) done.body = server_.encode_trace_(trace_);
    fetches_.clear();
    batches_.clear();
    trace_.clear();
    begun_ = false;

    // Once the lock is released this object may be another step, or gone.
    StepServer& server = server_;
    std::shared_ptr<Plan> plan;
    {
      std::lock_guard lock(server.lock_);
      if (!completed)
        done.status = aborted_ && (status.ok() || absl::IsCancelled(status))
                          ? abort_reason_
                          : status;
      inbox_.clear();
      abort_reason_ = absl::OkStatus();
      aborted_ = scheduled_ = false;
      plan = std::move(plan_);
      plan->idle.push_back(std::move(plan->active.extract(key_).mapped()));
    }
    server.Send(std::move(done));
  }

  StepServer& server_;

  // Guarded by the server's lock; the first four are constant while it runs.
  StepKey key_;
  std::shared_ptr<Plan> plan_;  // Set from kStart to the end.
  Endpoint client_ = 0;
  uint8_t flags_ = 0;
  bool scheduled_ = false;  // Queued or running.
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

absl::Status StepServer::AddPlan(uint64_t id,
                                 std::shared_ptr<const Program> program,
                                 std::vector<StepPeer> peers) {
  for (const auto& node : program->graph.nodes()) {
    const int64_t peer = node->role == NodeRole::kSend
                             ? node->attrs.Int(kPeerAttr)
                             : kClientPeer;
    if (peer < kClientPeer || peer >= std::ssize(peers))
      return Internal(node->Describe(), " sends to no worker");
  }
  auto plan =
      std::make_shared<Plan>(Plan{id, std::move(program), std::move(peers)});
  TROUPE_RETURN_IF_ERROR(
      plan->idle.emplace_back(std::make_unique<Step>(*this, *plan->program))
          ->Bind());
  std::lock_guard lock(lock_);
  plans_[id] = std::move(plan);
  return absl::OkStatus();
}

void StepServer::RemovePlan(uint64_t id) {
  std::shared_ptr<Plan> plan;
  std::vector<Step*> runnable;
  if (std::lock_guard lock(lock_); auto entry = plans_.extract(id)) {
    plan = std::move(entry.mapped());
    AbortSteps(
        *plan, [](uint64_t) { return true; },
        Aborted("the plan was released on ", plan->program->device_name),
        runnable);
  }
  for (Step* step : runnable) scheduler_.Schedule(step);
}

void StepServer::Leave(absl::string_view why) {
  std::vector<Step*> runnable;
  std::unique_lock lock(lock_);
  for (auto& [id, plan] : plans_) {
    plan->broken.Update(WorkerLost(plan->program->device_name, why));
    AbortSteps(
        *plan, [](uint64_t) { return true; }, plan->broken, runnable);
  }
  lock.unlock();
  for (Step* step : runnable) scheduler_.Schedule(step);
}

void StepServer::AbortSteps(Plan& plan,
                            const std::function<bool(uint64_t)>& chosen,
                            const absl::Status& reason,
                            std::vector<Step*>& runnable) {
  for (auto& [key, step] : plan.active) {
    if (chosen(key.first) && step->Abort(reason))
      runnable.push_back(step.get());
  }
}

StepServer::Step* StepServer::FindOrAddStep(const std::shared_ptr<Plan>& plan,
                                            const Message& message) {
  const StepKey key = {message.handle, message.step};
  const auto found = plan->active.find(key);
  Step* step = found != plan->active.end() ? found->second.get() : nullptr;
  if (step != nullptr && message.kind != Message::Kind::kStart) return step;
  StartedSteps& started = plan->started[message.handle];
  if (started.Contains(message.step)) return nullptr;
  if (message.kind == Message::Kind::kStart) {
    started.Add(message.step);
    started.client = message.source;
  }
  if (step != nullptr) return step;
  if (plan->idle.empty())
    plan->idle.push_back(std::make_unique<Step>(*this, *plan->program));
  step = plan->active.emplace(key, std::move(plan->idle.back()))
             .first->second.get();
  plan->idle.pop_back();
  step->Open(key);
  return step;
}

void StepServer::Deliver(Message message) {
  std::unique_lock lock(lock_);
  const auto plan = plans_.find(message.plan);
  if (plan == plans_.end()) {
    lock.unlock();
    if (message.kind != Message::Kind::kStart) return;
    Send({.kind = Message::Kind::kDone,
          .source = self_,
          .destination = message.source,
          .plan = message.plan,
          .handle = message.handle,
          .step = message.step,
          .status = Aborted("a worker no longer holds this callable's plan; "
                            "make the callable again")});
    return;
  }
  Step* step = FindOrAddStep(plan->second, message);
  if (step == nullptr || !step->Accept(plan->second, message)) return;
  lock.unlock();
  scheduler_.Schedule(step);
}

void StepServer::HostLost(HostId host, const absl::Status& reason) {
  std::vector<Step*> runnable;
  std::unique_lock lock(lock_);
  for (auto& entry : plans_) {
    Plan& plan = *entry.second;
    for (const StepPeer& peer : plan.peers) {
      if (HostOf(peer.endpoint) == host)
        plan.broken.Update(WorkerLost(peer.device, reason.message()));
    }
    const auto is_orphan = [&](uint64_t handle) {
      return HostOf(plan.started[handle].client) == host;
    };
    if (plan.broken.ok()) {
      AbortSteps(plan, is_orphan, Cancelled("the client is lost"), runnable);
    } else {
      AbortSteps(
          plan, [](uint64_t) { return true; }, plan.broken, runnable);
    }
    absl::erase_if(plan.active, [&](const auto& step) {
      return !step.second->started() && is_orphan(step.first.first);
    });
  }
  lock.unlock();
  for (Step* step : runnable) scheduler_.Schedule(step);
}

std::vector<std::string> StepServer::DescribeWaits() {
  std::vector<std::string> waits;
  std::lock_guard lock(lock_);
  for (const auto& [id, plan] : plans_) {
    for (const auto& [key, step] : plan->active) {
      for (const Node* recv : step->Awaited()) {
        waits.push_back(
            absl::StrCat("step ", key.second, " of plan ", id, " waits for '",
                         recv->attrs.String("tensor_name"), "' from ",
                         recv->attrs.Bool("client_terminated")
                             ? "the client"
                             : recv->attrs.String("send_device")));
      }
    }
  }
  return waits;
}

bool StepServer::Send(Message message) {
  size_t bytes = 0;
  for (const Parcel& parcel : message.parcels)
    bytes += parcel.tensor.has_value() ? parcel.tensor.bytes() : 0;
  const std::optional<TransportKind> kind = router_.Route(std::move(message));
  if (kind && bytes > 0)
    bytes_sent_[static_cast<int>(*kind)].fetch_add(static_cast<int64_t>(bytes),
                                                   std::memory_order_relaxed);
  return kind.has_value();
}

}  // namespace troupe
