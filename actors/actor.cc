#include "actors/actor.h"

#include <limits>

#include "absl/strings/cord.h"
#include "absl/strings/str_format.h"
#include "actors/actor_runtime.h"
#include "actors/host.h"

namespace troupe {
namespace {

constexpr std::chrono::milliseconds kDeadlineCheckInterval{200};

// The transports carry only a status's code and message, so its payloads travel
// as the body.
Tensor EncodePayloads(const absl::Status& error) {
  pb::ErrorPayloads proto;
  error.ForEachPayload([&](absl::string_view name, const absl::Cord& value) {
    (*proto.mutable_payload())[std::string(name)] = std::string(value);
  });
  return proto.payload().empty() ? Tensor()
                                 : EncodeBody(proto).value_or(Tensor());
}

absl::Status WithPayloads(absl::Status error, const Tensor& body) {
  if (pb::ErrorPayloads proto; DecodeBody(body, proto).ok()) {
    for (const auto& [name, value] : proto.payload())
      error.SetPayload(name, absl::Cord(value));
  }
  return error;
}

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

std::string ActorId(Endpoint endpoint) {
  return absl::StrFormat("%08x.%d", endpoint >> 32,
                         endpoint - HostOf(endpoint));
}

Actor::Actor(Host& host, absl::string_view kind)
    : host_(host),
      endpoint_(host.router().NewEndpoint()),
      log_(host.log().Named(absl::StrCat(kind, " ", ActorId(endpoint_)))) {}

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

Scheduler& Actor::background() { return host_.background(); }

bool Actor::CanReach(Endpoint peer) const {
  return host_.router().HasRoute(HostOf(peer));
}

void Actor::Respond(Caller<pb::Done> caller, const absl::Status& status) {
  SendReply(caller.endpoint, caller.request,
            status.ok() ? Encoded(pb::Done()) : status);
}

void Actor::SendReply(Endpoint caller, uint64_t request, const Body& body) {
  host_.router().Route(
      {.kind = Message::Kind::kReply,
       .source = endpoint_,
       .destination = caller,
       .step = request,
       .status = body.status(),
       .parcels = body.ok() ? body->parcels : Contents().parcels,
       .body = body.ok() ? body->bytes : EncodePayloads(body.status())});
}

Actor::Body Actor::SendAndWait(Outgoing request, const Patience& patience,
                               std::function<void(const Body&)> if_late) {
  TROUPE_RETURN_IF_ERROR(host_.CheckNotForked());
  TROUPE_RETURN_IF_ERROR(patience.Check());
  const auto answer = std::make_shared<Outcome<Body>>();
  // If the actor stops first, it drops the handler and with that this pointer.
  std::shared_ptr<Outcome<Body>> owed(answer.get(), [answer](auto* /*same*/) {
    answer->Give(Unavailable("the connection to the cluster is closed"));
  });
  Post([this, request = std::move(request), owed = std::move(owed),
        if_late = std::move(if_late)]() mutable {
    Send(request, [owed = std::move(owed), if_late](const Body& body) {
      if (!owed->Give(body)) if_late(body);
    });
  });
  // Either the reply or the giving up comes first, and both sides see which.
  if (!answer->WaitUntil(patience.deadline, patience.token))
    answer->Give(patience.Check());
  return answer->Wait();
}

void Actor::SendAll(const std::vector<Outgoing>& requests,
                    std::function<void(const std::vector<Body>&)> then) {
  if (requests.empty()) return then({});
  struct Gathering {
    std::vector<Body> answers;
    size_t missing;
    std::function<void(const std::vector<Body>&)> then;
  };
  const auto gathering = std::make_shared<Gathering>(Gathering{
      std::vector<Body>(requests.size()), requests.size(), std::move(then)});
  for (size_t i = 0; i < requests.size(); ++i) {
    Send(requests[i], [gathering, i](const Body& answer) {
      gathering->answers[i] = answer;
      if (--gathering->missing == 0) gathering->then(gathering->answers);
    });
  }
}

void Actor::Send(const Outgoing& request,
                 std::function<void(const Body&)> then) {
  const uint64_t id = ++last_request_;
  pending_[id] = {request.peer, Clock::now() + request.timeout,
                  std::move(then)};
  const Body& body = request.body;
  if (!body.ok() || !host_.router().Route({.kind = Message::Kind::kRequest,
                                           .source = endpoint_,
                                           .destination = request.peer,
                                           .plan = request.type,
                                           .step = id,
                                           .parcels = body->parcels,
                                           .body = body->bytes})) {
    // Through the mailbox, so that `then` never runs inside its own Ask.
    Deliver({.kind = Message::Kind::kReply,
             .source = request.peer,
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
  std::vector<std::function<void(const Body&)>> failed;
  std::erase_if(pending_, [&](auto& entry) {
    if (chosen(entry.second)) failed.push_back(entry.second.then);
    return chosen(entry.second);
  });
  for (const auto& then : failed) then(error);
}

Actor::Body Actor::Encoded(const google::protobuf::MessageLite& proto) {
  TROUPE_ASSIGN_OR_RETURN(Tensor bytes, EncodeBody(proto));
  return Contents{std::move(bytes)};
}

Actor::Body Actor::BodyOf(const Message& message) {
  if (!message.status.ok()) return WithPayloads(message.status, message.body);
  return Contents{message.body, message.parcels};
}

void Actor::HandleStranger(const Message& message) {
  SendReply(message.source, message.step,
            Unimplemented("this actor does not take such a request; is the "
                          "address that of a worker, and not of the master?"));
}

void Actor::HandleReply(const Message& message) {
  auto pending = pending_.extract(message.step);
  if (pending.empty()) return;
  pending.mapped().then(BodyOf(message));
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
