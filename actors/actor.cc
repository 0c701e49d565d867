#include "actors/actor.h"

#include <future>
#include <limits>

#include "actors/actor_runtime.h"
#include "actors/host.h"

namespace troupe {
namespace {

constexpr std::chrono::milliseconds kDeadlineCheckInterval{200};

}  // namespace

absl::StatusOr<Tensor> EncodeBody(const google::protobuf::MessageLite& proto) {
  const size_t size = proto.ByteSizeLong();
  if (size > std::numeric_limits<int>::max()) {
    return ResourceExhausted(
        "a graph or plan of ", size,
        " bytes is over the limit of 2 GiB; keep weights in variables");
  }
  TROUPE_ASSIGN_OR_RETURN(
      Tensor body,
      Tensor::Allocate(DType::kUint8, {static_cast<int64_t>(size)}));
  proto.SerializeWithCachedSizesToArray(body.data<uint8_t>());
  return body;
}

absl::Status DecodeBody(const Tensor& body,
                        google::protobuf::MessageLite& proto) {
  if (body.has_value() && body.size() <= std::numeric_limits<int>::max() &&
      proto.ParseFromArray(body.raw(), static_cast<int>(body.size()))) {
    return absl::OkStatus();
  }
  return DataLoss(
      "a control message is damaged, or holds text that is not UTF-8");
}

Actor::Actor(Host& host)
    : host_(host), endpoint_(host.router().NewEndpoint()) {}

Actor::~Actor() = default;

void Actor::Deliver(Message message) {
  if (message.kind == Message::Kind::kRequest ||
      message.kind == Message::Kind::kReply) {
    mailbox_->Deliver(std::move(message));
  } else {
    OnStepMessage(std::move(message));
  }
}

void Actor::HostLost(HostId host, const absl::Status& reason) {
  AbortStepsWith(host, reason);
  mailbox_->HostLost(host, reason);
}

void Actor::Post(std::function<void()> handler, Clock::duration delay) {
  mailbox_->Post(std::move(handler), delay);
}

void Actor::RunInBackground(std::function<void()> work) {
  host_.background().Post(std::move(work));
}

void Actor::OnRequest(Caller caller, pb::Request /*request*/) {
  Respond(caller, Unimplemented("this actor does not take such a request"));
}

void Actor::Respond(Caller caller, const Answer& answer) {
  absl::StatusOr<Tensor> body =
      answer.ok() ? EncodeBody(*answer) : answer.status();
  host_.router().Route({.kind = Message::Kind::kReply,
                        .source = endpoint_,
                        .destination = caller.endpoint,
                        .step = caller.request,
                        .status = body.status(),
                        .body = body.value_or(Tensor())});
}

absl::StatusOr<pb::Reply> Actor::Call(Endpoint peer, const pb::Request& request,
                                      Clock::duration timeout) {
  // If the actor stops first, the handler is dropped and so answers for it.
  std::promise<Answer> promise;
  std::future<Answer> future = promise.get_future();
  struct Waiter {
    ~Waiter() { promise.set_value(std::move(answer)); }
    std::promise<Answer> promise;
    Answer answer = Unavailable("the connection to the cluster is closed");
  };
  std::shared_ptr<Waiter> waiter(new Waiter{std::move(promise)});
  Post([this, peer, timeout, body = EncodeBody(request),
        waiter = std::move(waiter)]() mutable {
    SendRequest(peer, body, timeout,
                [waiter = std::move(waiter)](Answer answer) {
                  waiter->answer = std::move(answer);
                });
  });
  return future.get();
}

void Actor::Ask(Endpoint peer, const pb::Request& request,
                std::function<void(Answer)> then, Clock::duration timeout) {
  SendRequest(peer, EncodeBody(request), timeout, std::move(then));
}

void Actor::AskAll(
    const std::vector<std::pair<Endpoint, pb::Request>>& requests,
    std::function<void(std::vector<Answer>)> then, Clock::duration timeout) {
  if (requests.empty()) return then({});
  struct Gathering {
    std::vector<Answer> answers;
    size_t missing;
    std::function<void(std::vector<Answer>)> then;
  };
  const auto gathering = std::make_shared<Gathering>(Gathering{
      std::vector<Answer>(requests.size()), requests.size(), std::move(then)});
  for (size_t i = 0; i < requests.size(); ++i) {
    const auto note = [gathering, i](Answer answer) {
      gathering->answers[i] = std::move(answer);
      if (--gathering->missing == 0)
        gathering->then(std::move(gathering->answers));
    };
    Ask(requests[i].first, requests[i].second, note, timeout);
  }
}

void Actor::SendRequest(Endpoint peer, const absl::StatusOr<Tensor>& body,
                        Clock::duration timeout,
                        std::function<void(Answer)> then) {
  const uint64_t id = ++last_request_;
  pending_[id] = {peer, Clock::now() + timeout, std::move(then)};
  if (!body.ok() || !host_.router().Route({.kind = Message::Kind::kRequest,
                                           .source = endpoint_,
                                           .destination = peer,
                                           .step = id,
                                           .body = *body})) {
    // Through the mailbox, so that `then` never runs inside its own Ask.
    Deliver({.kind = Message::Kind::kReply,
             .source = peer,
             .step = id,
             .status = body.ok() ? Unavailable("it cannot be reached")
                                 : body.status()});
  }
  WatchDeadlines();
}

void Actor::WatchDeadlines() {
  if (pending_.empty() || std::exchange(watching_deadlines_, true)) return;
  Post(
      [this] {
        watching_deadlines_ = false;
        FailPending(
            [now = Clock::now()](const Pending& pending) {
              return pending.deadline <= now;
            },
            DeadlineExceeded("it did not answer in time"));
        WatchDeadlines();
      },
      kDeadlineCheckInterval);
}

void Actor::FailPending(const std::function<bool(const Pending&)>& chosen,
                        const absl::Status& error) {
  std::vector<std::function<void(Answer)>> failed;
  std::erase_if(pending_, [&](auto& entry) {
    if (chosen(entry.second)) failed.push_back(entry.second.then);
    return chosen(entry.second);
  });
  for (const auto& then : failed) then(error);
}

void Actor::HandleRequest(const Message& message) {
  const Caller caller = {message.source, message.step};
  pb::Request request;
  const absl::Status status =
      message.status.ok() ? DecodeBody(message.body, request) : message.status;
  if (!status.ok()) return Respond(caller, status);
  OnRequest(caller, std::move(request));
}

void Actor::HandleReply(const Message& message) {
  auto pending = pending_.extract(message.step);
  if (pending.empty()) return;
  pb::Reply reply;
  const absl::Status status =
      message.status.ok() ? DecodeBody(message.body, reply) : message.status;
  pending.mapped().then(status.ok() ? Answer(std::move(reply)) : status);
}

void Actor::HandleHostLost(HostId host, const absl::Status& reason) {
  OnHostLost(host, reason);
  FailPending(
      [&](const Pending& pending) { return HostOf(pending.peer) == host; },
      Unavailable(reason.message()));
}

void Actor::HandleStop() {
  OnStop();
  pending_.clear();
}

}  // namespace troupe
