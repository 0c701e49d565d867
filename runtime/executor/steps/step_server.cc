#include "runtime/executor/steps/step_server.h"

#include <algorithm>
#include <utility>

#include "runtime/executor/steps/served_step.h"
#include "runtime/executor/steps/step_tree.h"
#include "runtime/graph/plan_attrs.h"

namespace troupe {
namespace {

constexpr std::chrono::milliseconds kInquiryInterval{250};

absl::Status NoSuchPlan() {
  return Aborted(
      "a worker no longer holds this callable's plan; make the callable again");
}

}  // namespace

StepServer::StepServer(Endpoint self, StepHost host, Admission& admission,
                       TraceEncoder encode_trace)
    : self_(self),
      host_(std::move(host)),
      admission_(admission),
      encode_trace_(std::move(encode_trace)),
      inquiry_time_(host_.timer, [this] { Inquire(); }),
      retry_time_(host_.timer, [this] { RetryBlocked(); }) {}

StepServer::~StepServer() = default;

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
  auto history = std::make_shared<Admission::History>(program->is_repeatable);
  std::shared_ptr<Plan> plan(
      new Plan{id, std::move(program), std::move(peers), std::move(history)});
  TROUPE_RETURN_IF_ERROR(
      plan->idle.emplace_back(std::make_unique<Step>(*this, *plan->program))
          ->Bind());
  const LockGuard lock(lock_);
  plans_[id] = std::move(plan);
  return absl::OkStatus();
}

void StepServer::RemovePlan(uint64_t id) {
  Aftermath aftermath = {*this};
  const LockGuard lock(lock_);
  const auto entry = plans_.extract(id);
  if (entry.empty()) return;
  Plan& plan = *entry.mapped();
  AbortAll(plan,
           Aborted("the plan was released on ", plan.program->device_name),
           aftermath);
  aftermath.dropped.push_back(entry.mapped());
}

void StepServer::Leave(absl::string_view why) {
  Aftermath aftermath = {*this};
  const LockGuard lock(lock_);
  for (auto& [id, plan] : plans_) {
    plan->broken.Update(WorkerLost(plan->program->device_name, why));
    AbortAll(*plan, plan->broken, aftermath);
  }
}

void StepServer::AbortAll(Plan& plan, const absl::Status& reason,
                          Aftermath& aftermath) {
  for (auto& [key, step] : plan.active) {
    if (step->Abort(reason)) aftermath.runnable.push_back(step.get());
  }
  // A client that has had its answer ignores this second one, and its kStart is
  // refused.
  for (auto& [key, reservation] : plan.reservations) {
    aftermath.messages.push_back(ReplyTo({.kind = Message::Kind::kReserve,
                                          .plan = plan.id,
                                          .handle = key.first,
                                          .step = key.second,
                                          .client = reservation.owner.client},
                                         reason));
    aftermath.dropped.push_back(std::move(reservation.ticket));
  }
  plan.reservations.clear();
  // Its own part may be over, and the kDone of a child may never come.
  while (!plan.relays.empty())
    Dissolve(plan, plan.relays.begin()->first, aftermath, reason);
}

void StepServer::Forget(Plan& plan, StepKey key, const absl::Status& reason,
                        Aftermath& aftermath) {
  Dissolve(plan, key, aftermath);
  if (auto reserved = plan.reservations.extract(key))
    aftermath.dropped.push_back(std::move(reserved.mapped().ticket));
  const auto found = plan.active.find(key);
  if (found == plan.active.end()) return;
  Step& step = *found->second;
  if (!step.started()) {
    step.Close(plan);
  } else if (step.Abort(reason)) {
    aftermath.runnable.push_back(&step);
  }
}

StepServer::Step& StepServer::FindOrAddStep(Plan& plan,
                                            const Message& message) {
  const StepKey key = {message.handle, message.step};
  std::unique_ptr<Step>& step = plan.active[key];
  if (step != nullptr) return *step;
  if (plan.idle.empty()) {
    step = std::make_unique<Step>(*this, *plan.program);
  } else {
    step = std::move(plan.idle.back());
    plan.idle.pop_back();
  }
  plan.most_active = std::max<int>(plan.most_active, plan.active.size());
  step->Open(key, message.client);
  return *step;
}

void StepServer::Deliver(Message message) {
  if (message.kind == Message::Kind::kRelease) return Release(message);
  if (message.kind == Message::Kind::kReserve) return Reserve(message);
  if (message.kind == Message::Kind::kDone) return Gather(std::move(message));
  if (message.kind == Message::Kind::kInquire)
    return HearInquiry(std::move(message));
  std::vector<Message> starts;
  if (message.kind == Message::Kind::kStart && message.fan_out != 0) {
    if (message.workers.first < message.workers.end)
      starts = DivideStart(message,
                           {message.workers.first + 1, message.workers.end});
    KeepRootsFeeds(message);
  }
  Aftermath aftermath = {*this};
  LockGuard lock(lock_);
  const auto plan = plans_.find(message.plan);
  if (plan == plans_.end() ||
      message.workers.end > plan->second->peers.size()) {
    lock.unlock();
    if (message.kind == Message::Kind::kStart)
      Send(ReplyTo(message, NoSuchPlan()));
    return;
  }
  // Where steps reserve first, late data is known at once. It must not take the
  // memory of the step's next attempt.
  const StepKey key = {message.handle, message.step};
  if (admission_.is_needed() && message.kind == Message::Kind::kTensors &&
      (message.flags & Message::kStreamFetches) == 0 &&
      !plan->second->reservations.contains(key))
    return;
  if (message.kind == Message::Kind::kAbort && message.source == message.client)
    Dissolve(*plan->second, key, aftermath);
  Step& step = FindOrAddStep(*plan->second, message);
  // A step that ends at once answers for its whole branch, which never starts.
  std::shared_ptr<const Plan> relaying;
  if (!starts.empty() && step.WouldRun(*plan->second, message)) {
    relaying = plan->second;
    plan->second->relays[key] = {
        {message.client, message.source}, message.workers, starts.size() + 1};
  }
  const bool is_runnable =
      step.Accept(plan->second, message, relaying != nullptr);
  lock.unlock();
  inquiry_time_.RingAfter(kInquiryInterval);
  if (relaying != nullptr) StartBranches(message, std::move(starts), *relaying);
  if (is_runnable) host_.scheduler.Schedule(&step);
}

void StepServer::Release(const Message& message) {
  Aftermath aftermath = {*this};
  const LockGuard lock(lock_);
  if (const auto plan = plans_.find(message.plan); plan != plans_.end()) {
    Forget(*plan->second, {message.handle, message.step},
           Cancelled("the client has given the step up"), aftermath);
  }
}

void StepServer::Reserve(const Message& request, size_t next_peer) {
  Message reply = ReplyTo(request, NoSuchPlan());
  std::shared_ptr<Plan> plan;
  if (const LockGuard lock(lock_); plans_.contains(request.plan)) {
    plan = plans_[request.plan];
    reply.status = plan->broken;
    reply.link_epoch = plan->link_epoch;
  }
  for (size_t i = next_peer;
       reply.status.ok() && reply.link_epoch > 0 && i < plan->peers.size();
       ++i) {
    const StepPeer& peer = plan->peers[i];
    if (peer.endpoint == 0 || host_.router.HasRoute(HostOf(peer.endpoint)))
      continue;
    return host_.redial(peer, [this, request, i, device = peer.device](
                                  const absl::Status& status) {
      if (status.ok()) return Reserve(request, i + 1);
      Send(ReplyTo(request, WorkerLost(device, status.message())));
    });
  }
  if (!reply.status.ok() || !admission_.is_needed() ||
      (request.flags & Message::kStreamFetches) != 0) {
    Send(std::move(reply));
    return;
  }
  const auto ticket = std::make_shared<Admission::Ticket>(
      admission_, plan->history, request.feed_class,
      (request.flags & Message::kAlone) != 0);
  {
    const LockGuard lock(lock_);
    plan->reservations.try_emplace({request.handle, request.step},
                                   Plan::Reservation{{request.source}, ticket});
  }
  inquiry_time_.RingAfter(kInquiryInterval);
  ticket->Queue([this, reply] { Send(reply); });
}

void StepServer::Inquire() {
  std::vector<Message> inquiries;
  bool holds_any = false;
  LockGuard lock(lock_);
  for (auto& [id, plan] : plans_) {
    const auto consider = [&, id = id](StepKey key, Plan::Owner& owner) {
      holds_any = true;
      if (!std::exchange(owner.is_old, true)) return;
      inquiries.push_back(
          {.kind = Message::Kind::kInquire,
           .source = self_,
           .destination = owner.parent != 0 ? owner.parent : owner.client,
           .plan = id,
           .handle = key.first,
           .step = key.second,
           .client = owner.client});
    };
    for (auto& [key, relay] : plan->relays) consider(key, relay.owner);
    for (auto& [key, step] : plan->active) {
      if (!plan->relays.contains(key)) consider(key, step->holder());
    }
    for (auto& [key, held] : plan->reservations) consider(key, held.owner);
  }
  lock.unlock();
  if (holds_any) inquiry_time_.RingAfter(kInquiryInterval);
  for (const Message& inquiry : inquiries) {
    if (!Send(inquiry)) Release(inquiry);
  }
}

void StepServer::RetryBlocked() {
  Aftermath aftermath = {*this};
  const LockGuard lock(lock_);
  for (auto& [id, plan] : plans_) {
    for (auto& [key, step] : plan->active) {
      if (step->Retry()) aftermath.runnable.push_back(step.get());
    }
  }
}

void StepServer::HostLost(HostId host, const absl::Status& reason) {
  Aftermath aftermath = {*this};
  const LockGuard lock(lock_);
  for (auto& [id, plan] : plans_) {
    const auto peer = std::ranges::find_if(plan->peers, [&](const StepPeer& p) {
      return HostOf(p.endpoint) == host;
    });
    if (peer != plan->peers.end()) {
      ++plan->link_epoch;
      plan->last_cut = WorkerLost(peer->device, reason.message());
      AbortAll(*plan, plan->last_cut, aftermath);
    }
    std::vector<StepKey> orphans;
    for (const auto& [key, step] : plan->active) {
      if (HostOf(step->holder().client) == host) orphans.push_back(key);
    }
    for (const auto& [key, reservation] : plan->reservations) {
      if (HostOf(reservation.owner.client) == host) orphans.push_back(key);
    }
    for (const auto& [key, relay] : plan->relays) {
      if (HostOf(relay.owner.client) == host) orphans.push_back(key);
    }
    for (const StepKey& key : orphans)
      Forget(*plan, key, Cancelled("the client is lost"), aftermath);
  }
}

std::vector<std::string> StepServer::DescribeWaits() {
  std::vector<std::string> waits;
  const LockGuard lock(lock_);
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

Message StepServer::ReplyTo(const Message& request, absl::Status status) const {
  return {.kind = request.kind == Message::Kind::kReserve
                      ? Message::Kind::kReserved
                      : Message::Kind::kDone,
          .source = self_,
          .destination = request.client,
          .plan = request.plan,
          .handle = request.handle,
          .step = request.step,
          .status = std::move(status),
          .workers = request.workers};
}

bool StepServer::Send(Message message) {
  size_t bytes = 0;
  const bool tracks_departures =
      admission_.is_needed() && HostOf(message.destination) != HostOf(self_);
  for (Parcel& parcel : message.parcels) {
    bytes += parcel.tensor.has_value() ? parcel.tensor.bytes() : 0;
    if (tracks_departures)
      parcel.tensor = admission_.Depart(std::move(parcel.tensor));
  }
  const std::optional<TransportKind> kind =
      host_.router.Route(std::move(message));
  if (kind && bytes > 0)
    bytes_sent_[static_cast<int>(*kind)].fetch_add(static_cast<int64_t>(bytes),
                                                   std::memory_order_relaxed);
  return kind.has_value();
}

}  // namespace troupe
