#include "runtime/executor/step_client.h"

#include <algorithm>

namespace troupe {
namespace {

// After an error, how long the other workers get to stop before it is reported.
constexpr std::chrono::milliseconds kAbortGrace{500};

}  // namespace

template <typename Change>
void StepClient::Update(const Change& change) {
  ClientStep::Aborts aborts;
  {
    std::lock_guard lock(mutex_);
    change(aborts);
  }
  for (Message& abort : aborts) router_.Route(std::move(abort));
}

void StepClient::Deliver(Message message) {
  Update([&](ClientStep::Aborts& aborts) {
    const auto step = steps_.find({message.handle, message.step});
    if (step != steps_.end()) step->second->Accept(message, aborts);
  });
}

void StepClient::HostLost(HostId host, const absl::Status& reason) {
  Update([&](ClientStep::Aborts& aborts) {
    for (auto& [key, step] : steps_) {
      const std::vector<StepPeer>& workers = step->route_.workers;
      for (size_t i = 0; i < workers.size(); ++i) {
        if (HostOf(workers[i].endpoint) == host)
          step->LoseWorker(i, WorkerLost(workers[i].device, reason.message()),
                           aborts);
      }
    }
  });
}

void StepClient::Cancel(StepRoute& route) {
  Update([&](ClientStep::Aborts& aborts) {
    route.cancelled = true;
    for (auto& [key, step] : steps_) {
      if (&step->route_ == &route)
        step->Fail(Cancelled("the run was cancelled"), aborts);
    }
  });
}

ClientStep::~ClientStep() {
  if (!registered_) return;
  client_.Update([&](Aborts& aborts) {
    if (missing_ > 0) Fail(Cancelled("the run was abandoned"), aborts);
    client_.steps_.erase({route_.handle, number_});
  });
}

absl::Status ClientStep::Advance(absl::Span<const Tensor> feeds,
                                 const std::vector<int>* wanted,
                                 Clock::time_point deadline,
                                 CancellationToken* token) {
  const bool start = !registered_;
  {
    std::lock_guard lock(client_.mutex_);
    if (start) TROUPE_RETURN_IF_ERROR(Register());
    wanted_ = wanted;
    Reconsider();
  }
  // Workers watch the deadline too, since this thread may be running one of
  // them. A partial run's deadline is for one stage only.
  const bool ends_at_deadline = deadline != kNoDeadline && wanted == nullptr;
  const int64_t timeout_ns =
      ends_at_deadline ? std::max<int64_t>((deadline - Clock::now()).count(), 1)
                       : 0;
  const uint64_t subscription = token == nullptr ? 0 : token->Subscribe([this] {
    Abort(Cancelled("the run was cancelled"));
  });
  const auto send = [&] { SendFeeds(feeds, start, timeout_ns); };
  if (wanted == nullptr && (start || deadline == kNoDeadline)) {
    client_.scheduler_.Help(StepOwner(route_.handle, number_), ready_, deadline,
                            send);
  } else {
    send();
  }
  absl::Status status = Wait(deadline);
  if (token != nullptr) token->Unsubscribe(subscription);
  return status;
}

absl::Status ClientStep::Register() {
  if (route_.cancelled) return Cancelled("the run was cancelled");
  number_ = route_.next_step++;
  client_.steps_[{route_.handle, number_}] = this;
  registered_ = true;
  return absl::OkStatus();
}

Message ClientStep::NewMessage(Message::Kind kind, size_t worker) const {
  return {.kind = kind,
          .flags = flags_,
          .source = client_.self_,
          .destination = route_.workers[worker].endpoint,
          .plan = route_.plan,
          .handle = route_.handle,
          .step = number_};
}

void ClientStep::SendFeeds(absl::Span<const Tensor> feeds, bool start,
                           int64_t timeout_ns) {
  absl::InlinedVector<Message, 2> messages;
  for (size_t worker = 0; worker < route_.workers.size(); ++worker) {
    messages.push_back(NewMessage(
        start ? Message::Kind::kStart : Message::Kind::kTensors, worker));
    messages.back().timeout_ns = timeout_ns;
  }
  for (size_t i = 0; i < feeds.size(); ++i) {
    if (!feeds[i].has_value()) continue;
    for (const auto& [worker, edge] : route_.feeds[i])
      messages[worker].parcels.push_back({edge, 0, feeds[i]});
  }
  // Last first: a worker in this process is usually the first, and others can
  // be on their way while it runs.
  for (size_t worker = messages.size(); worker-- > 0;) {
    if ((!start && messages[worker].parcels.empty()) ||
        client_.router_.Route(std::move(messages[worker])))
      continue;
    client_.Update([&](Aborts& aborts) {
      LoseWorker(worker, WorkerLost(route_.workers[worker].device), aborts);
    });
  }
}

absl::Status ClientStep::Wait(Clock::time_point deadline) {
  std::unique_lock lock(client_.mutex_);
  if (!changed_.wait_until(lock, deadline, [this] { return ready_.load(); })) {
    std::string waiting_for;
    for (size_t worker = 0; worker < busy_.size(); ++worker) {
      if (busy_[worker])
        absl::StrAppend(&waiting_for,
                        waiting_for.empty() ? ", waiting for " : ", ",
                        route_.workers[worker].device);
    }
    lock.unlock();
    Abort(DeadlineExceeded("the run passed its deadline", waiting_for));
    lock.lock();
  }
  if (!status_.ok()) {
    changed_.wait_for(lock, kAbortGrace, [this] {
      return std::find(busy_.begin(), busy_.end(), true) == busy_.end();
    });
  }
  wanted_ = nullptr;
  return status_;
}

void ClientStep::Abort(const absl::Status& reason) {
  client_.Update([&](Aborts& aborts) {
    if (missing_ > 0) Fail(reason, aborts);
  });
}

void ClientStep::Accept(Message& message, Aborts& aborts) {
  if (message.kind == Message::Kind::kDone) {
    for (size_t worker = 0; worker < busy_.size(); ++worker) {
      if (route_.workers[worker].endpoint != message.source ||
          !std::exchange(busy_[worker], false))
        continue;
      --missing_;
      if (message.body.has_value())
        traces_.emplace_back(worker, std::move(message.body));
    }
  }
  if (!message.status.ok()) Fail(message.status, aborts);
  for (Parcel& parcel : message.parcels) {
    if (parcel.edge >= fetches_.size() || fetches_[parcel.edge].has_value()) {
      Fail(Internal("a worker sent a fetch that the plan does not have"),
           aborts);
    } else if (!parcel.tensor.has_value()) {
      Fail(InvalidArgument(
               "'", route_.fetch_names[parcel.edge],
               "' has no value: it is on a branch that was not taken"),
           aborts);
    } else {
      fetches_[parcel.edge] = std::move(parcel.tensor);
      --missing_;
    }
  }
  Reconsider();
}

void ClientStep::LoseWorker(size_t worker, const absl::Status& error,
                            Aborts& aborts) {
  // Even one that is done may have tensors on their way to others.
  if (missing_ == 0) return;
  busy_[worker] = false;
  Fail(error, aborts);
}

void ClientStep::Fail(const absl::Status& error, Aborts& aborts) {
  if (status_.ok()) {
    status_ = error;
    for (size_t worker = 0; worker < busy_.size(); ++worker) {
      if (!busy_[worker]) continue;
      aborts.push_back(NewMessage(Message::Kind::kAbort, worker));
      aborts.back().status = Cancelled("the step was aborted");
    }
  }
  Reconsider();
}

void ClientStep::Reconsider() {
  const auto has_arrived = [this](int index) {
    return fetches_[index].has_value();
  };
  ready_ = !status_.ok() ||
           (wanted_ != nullptr
                ? std::all_of(wanted_->begin(), wanted_->end(), has_arrived)
                : missing_ == 0);
  if (ready_) changed_.notify_one();
}

}  // namespace troupe
