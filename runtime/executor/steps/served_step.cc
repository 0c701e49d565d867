#include "runtime/executor/steps/served_step.h"

#include <algorithm>

#include "runtime/device/flush_denormals.h"
#include "runtime/graph/plan_attrs.h"

namespace troupe {
namespace {

constexpr std::chrono::microseconds kRetryInterval{500};

}  // namespace

absl::Status StepServer::Step::Bind() {
  TROUPE_ASSIGN_OR_RETURN(
      flow_, Dataflow::Bind(source_.program.graph, "", source_, this));
  return absl::OkStatus();
}

void StepServer::Step::Open(StepKey key, Endpoint client) {
  key_ = key;
  client_ = client;
  holder_ = {client};
  owner = StepOwner(key.first, key.second);
}

bool StepServer::Step::WouldRun(const Plan& plan, const Message& start) const {
  return !started() && !aborted_ && start.status.ok() && plan.broken.ok() &&
         start.link_epoch == plan.link_epoch;
}

bool StepServer::Step::Accept(const std::shared_ptr<Plan>& plan,
                              Message& message, bool is_relayed) {
  for (Parcel& parcel : message.parcels) inbox_.push_back(std::move(parcel));
  if (message.kind == Message::Kind::kStart && plan_ == nullptr) {
    plan_ = plan;
    flags_ = message.flags;
    parent_ = holder_.parent = message.source;
    workers_ = message.workers;
    if (is_relayed) workers_.end = workers_.first + 1;
    is_in_tree_ = message.fan_out != 0;
    is_relayed_ = is_relayed;
    source_.stop.deadline = DeadlineAfter(
        std::chrono::nanoseconds(std::max<int64_t>(message.timeout_ns, 0)));
    if (!plan->reservations.empty()) {
      const auto reserved = plan->reservations.find(key_);
      if (reserved != plan->reservations.end())
        ticket_ = reserved->second.ticket;
    }
    is_refused_ = plan->broken.ok() && message.link_epoch != plan->link_epoch;
    if (is_refused_) return Abort(plan->last_cut);
    if (!plan->broken.ok()) return Abort(plan->broken);
  }
  return message.status.ok() ? Wake() : Abort(message.status);
}

bool StepServer::Step::Abort(const absl::Status& reason) {
  abort_reason_.Update(reason);
  aborted_ = true;
  return Wake();
}

void StepServer::Step::Close(Plan& plan) {
  inbox_.clear();
  abort_reason_ = absl::OkStatus();
  aborted_ = scheduled_ = is_blocked_ = false;
  plan.idle.push_back(std::move(plan.active.extract(key_).mapped()));
}

std::vector<const Node*> StepServer::Step::Awaited() const {
  return started() && !scheduled_ ? flow_->AwaitedTransfers()
                                  : std::vector<const Node*>();
}

void StepServer::Step::Run() {
  const FlushDenormals flush;
  absl::Status status;
  if (!std::exchange(begun_, true)) {
    if (flow_ == nullptr) status = Bind();
    source_.trace = (flags_ & Message::kTrace) != 0 ? &trace_ : nullptr;
    if (ticket_ != nullptr) ticket_->Watch(source_.stop);
    if (status.ok()) flow_->Begin();
    advanced_ = false;
  }
  for (bool must_retry = status.ok() && flow_->is_blocked();
       status.ok() && !flow_->finished(); must_retry = false) {
    {
      LockGuard lock(server_.lock_);
      if (aborted_) break;
      if (inbox_.empty() && advanced_ && !must_retry) {
        scheduled_ = false;
        is_blocked_ = flow_->is_blocked();
        if (!is_blocked_) return;
        // Once the lock is released this object may be another step, or gone.
        Alarm& retry_time = server_.retry_time_;
        lock.unlock();
        return retry_time.RingAfter(kRetryInterval);
      }
      inbox_.swap(arrived_);
    }
    for (Parcel& parcel : arrived_) {
      if (ticket_ != nullptr) ticket_->Enter(parcel.tensor);
      status.Update(flow_->Receive(std::move(parcel)));
    }
    arrived_.clear();
    const Allocator::Account::Scope scope(ticket_.get());
    if (status.ok()) status = flow_->Advance();
    advanced_ = true;
  }
  Finish(std::move(status));
}

void StepServer::Step::Add(int peer, Parcel parcel) {
  if (peer == kClientPeer && (flags_ & Message::kStreamFetches) == 0)
    return fetches_.push_back(std::move(parcel));
  auto batch = std::ranges::find_if(
      batches_, [&](const auto& entry) { return entry.first == peer; });
  if (batch == batches_.end()) {
    const Endpoint destination =
        peer == kClientPeer ? client_ : plan_->peers[peer].endpoint;
    batch = batches_.emplace(batch, peer,
                             NewMessage(Message::Kind::kTensors, destination));
  }
  batch->second.parcels.push_back(std::move(parcel));
}

absl::Status StepServer::Step::Flush() {
  absl::Status status;
  for (auto& [peer, message] : batches_) {
    if (server_.Send(std::move(message))) continue;
    status.Update(peer == kClientPeer ? Cancelled("the client is lost")
                                      : WorkerLost(plan_->peers[peer].device));
  }
  batches_.clear();
  return status;
}

Message StepServer::Step::NewMessage(Message::Kind kind,
                                     Endpoint destination) const {
  return {.kind = kind,
          .flags = flags_,
          .source = server_.self_,
          .destination = destination,
          .plan = plan_->id,
          .handle = key_.first,
          .step = key_.second,
          .client = client_};
}

void StepServer::Step::Finish(absl::Status status) {
  const bool completed = status.ok() && flow_->finished();
  if (!completed && flow_ != nullptr) flow_->Abandon();
  Message done = NewMessage(Message::Kind::kDone, client_);
  done.workers = workers_;
  if (!advanced_ || source_.program.is_repeatable)
    done.flags |= Message::kHarmless;
  if (is_refused_) done.flags |= Message::kTryAgain;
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
  std::shared_ptr<Admission::Ticket> ticket;
  int overlapped = 0;
  const Endpoint parent = parent_;
  const bool is_in_tree = is_in_tree_;
  const bool is_relayed = is_relayed_;
  {
    const LockGuard lock(server.lock_);
    if (!completed)
      done.status = aborted_ && (status.ok() || absl::IsCancelled(status))
                        ? abort_reason_
                        : status;
    ticket = std::move(ticket_);
    plan = std::move(plan_);
    Close(*plan);
    if (plan->active.empty()) overlapped = std::exchange(plan->most_active, 0);
  }
  if (ticket != nullptr) {
    if (ticket->Conclude(done.status)) done.flags |= Message::kTryAgain;
    // Those for another process count until it has them, and releases the step.
    if (HostOf(done.destination) == HostOf(done.source)) {
      for (const Parcel& fetch : done.parcels) Allocator::Disown(fetch.tensor);
    }
  }
  server.admission_.NoteRest(overlapped);
  if (!is_in_tree) {
    server.Send(std::move(done));
    return;
  }
  SendResults(server, done);
  if (is_relayed) return server.Gather(std::move(done));
  if (done.status.ok()) done.destination = parent;
  server.SendUp(std::move(done));
}

void StepServer::Step::SendResults(StepServer& server, Message& done) {
  const bool is_traced = (done.flags & Message::kTrace) != 0;
  if (!done.status.ok() || (done.parcels.empty() && !is_traced)) return;
  Message results = done;
  results.kind = Message::Kind::kTensors;
  done.parcels.clear();
  done.body.Reset();
  if (!server.Send(std::move(results)))
    done.status = Cancelled("the client is lost");
}

}  // namespace troupe
