#ifndef TROUPE_ACTORS_ACTOR_H_
#define TROUPE_ACTORS_ACTOR_H_

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "actors/log.h"
#include "actors/outcome.h"
#include "actors/protocols.h"
#include "runtime/core/cancellation.h"
#include "runtime/core/status.h"
#include "runtime/messaging/scheduler.h"

namespace troupe {

class Host;
class Mailbox;

// A protobuf as the body of a message, and back.
absl::StatusOr<Tensor> EncodeBody(const google::protobuf::MessageLite& proto);
absl::Status DecodeBody(const Tensor& body,
                        google::protobuf::MessageLite& proto);

// The short name by which logs know an actor, such as "3f2a91c4.1": the start
// of its host's id, and its index there.
std::string ActorId(Endpoint endpoint);

// Requests of one type, each to its own actor.
template <typename P, typename Request>
using Requests = std::vector<std::pair<Address<P>, Request>>;

// The state of a CAF actor, and what all actors can do. A state class derives
// from it through ActorOf, and does not see CAF.
//
// Its handlers run one at a time, so what only they touch needs no lock. They
// neither block nor compute: they hand work to Offload. A function is for
// handlers alone unless it says otherwise.
//
// Requests and replies go through the host's router, so an actor reaches any
// other in the same way, in this process, over TCP or over MPI. Messages of
// steps skip the mailbox.
class Actor : public MessageSink, public std::enable_shared_from_this<Actor> {
 public:
  // A backstop: the loss of a peer ends a request much sooner.
  static constexpr std::chrono::minutes kLongestRequest{30};

  ~Actor() override;

  // The public functions are thread-safe.
  Endpoint endpoint() const { return endpoint_; }
  Host& host() const { return host_; }

  // Sends a request as this actor, and waits. Not for an actor's thread.
  template <typename P, typename Request>
  absl::StatusOr<ReplyTo<P, Request>> Call(
      Address<P> peer, const Request& request,
      Clock::duration timeout = kLongestRequest) {
    return Decoded<ReplyTo<P, Request>>(
        SendAndWait(Outgoing::Of(peer, request, timeout), {}, nullptr));
  }

  void Deliver(Message message) final;
  void HostLost(HostId host, const absl::Status& reason) final;
  Allocator& allocator() override { return allocator_; }

 protected:
  template <typename P, typename Request>
  using AnswerTo = absl::StatusOr<ReplyTo<P, Request>>;

  // A request of more bytes than this, such as a graph, is parsed in the
  // background. Smaller ones may overtake it, as they may on the network.
  static constexpr size_t kLargeBytes = size_t{256} << 10;

  Actor(Host& host, absl::string_view kind);

  // For changes of state, under this actor's name. From any thread.
  const Log& log() const { return log_; }

  // As Call, but it gives up when `patience` runs out. A reply that comes after
  // that goes to `if_late`, on this actor.
  template <typename P, typename Request>
  AnswerTo<P, Request> CallWithin(
      const Patience& patience, Address<P> peer, const Request& request,
      std::function<void(AnswerTo<P, Request>)> if_late) {
    return Decoded<ReplyTo<P, Request>>(
        SendAndWait(Outgoing::Of(peer, request, kLongestRequest), patience,
                    [if_late = std::move(if_late)](const Body& body) {
                      if_late(Decoded<ReplyTo<P, Request>>(body));
                    }));
  }

  // Handlers that every actor has. OnStop is the last to run.
  virtual void OnStart() {}
  virtual void OnHostLost(HostId /*host*/, const absl::Status& /*reason*/) {}
  virtual void OnStop() {}
  // After OnStop, on the thread that stops the host. An actor that has threads
  // of its own ends them here.
  virtual void EndThreads() {}

  // These two are called on any thread, at once.
  virtual void OnStepMessage(Message /*message*/) {}
  virtual void AbortStepsWith(HostId /*host*/, const absl::Status& /*reason*/) {
  }

  // From any thread.
  template <typename Reply>
  void Respond(Caller<Reply> caller,
               const absl::StatusOr<std::type_identity_t<Reply>>& answer) {
    SendReply(caller.endpoint, caller.request,
              answer.ok() ? Encoded(*answer) : answer.status());
  }
  void Respond(Caller<pb::Done> caller, const absl::Status& status);

  // `then` runs on this actor, exactly once unless the actor stops first. A
  // peer that is lost is UNAVAILABLE.
  template <typename P, typename Request>
  void Ask(Address<P> peer, const Request& request,
           std::function<void(AnswerTo<P, Request>)> then,
           Clock::duration timeout = kLongestRequest) {
    Send(Outgoing::Of(peer, request, timeout),
         [then = std::move(then)](const Body& body) {
           then(Decoded<ReplyTo<P, Request>>(body));
         });
  }

  // As Ask, but `then` gets all the answers, in the order of the requests.
  template <typename P, typename Request>
  void AskAll(const Requests<P, Request>& requests,
              std::function<void(std::vector<AnswerTo<P, Request>>)> then,
              Clock::duration timeout = kLongestRequest) {
    SendAll(Outgoing::AllOf(requests, timeout), DecodingAll(std::move(then)));
  }

  // As AskAll, for requests that take too long to serialize on the actor. They
  // may be overtaken by what it sends next.
  template <typename P, typename Request>
  void AskAllInBackground(
      Requests<P, Request> requests,
      std::function<void(std::vector<AnswerTo<P, Request>>)> then) {
    Offload(
        [requests = std::move(requests)] {
          return Outgoing::AllOf(requests, kLongestRequest);
        },
        [this, then](const std::vector<Outgoing>& all) {
          SendAll(all, DecodingAll(then));
        });
  }

  // Runs `work` on one of `threads`, then `then(result)` on this actor.
  template <typename Work, typename Then>
  void Offload(Scheduler& threads, Work work, Then then) {
    threads.Post([self = shared_from_this(), work = std::move(work),
                  then = std::move(then)]() mutable {
      auto result = std::make_shared<decltype(work())>(work());
      self->Post([result, then = std::move(then)]() mutable {
        then(std::move(*result));
      });
    });
  }
  // On one of the host's background threads.
  template <typename Work, typename Then>
  void Offload(Work work, Then then) {
    Offload(background(), std::move(work), std::move(then));
  }

  // Runs `handler` on this actor, unless that has stopped. From any thread.
  void Post(std::function<void()> handler, Clock::duration delay = {});

 private:
  friend class ActorRuntime;
  friend class Host;

  // A serialized request or reply, or the error in its place.
  struct Contents {
    Tensor bytes;
    decltype(Message::parcels) parcels;
  };
  using Body = absl::StatusOr<Contents>;

  static Body Encoded(const google::protobuf::MessageLite& proto);
  template <typename Proto>
  static Body Encoded(const WithTensors<Proto>& sent) {
    TROUPE_ASSIGN_OR_RETURN(Contents contents, Encoded(sent.message));
    for (const Tensor& tensor : sent.tensors)
      contents.parcels.push_back({.tensor = tensor});
    return contents;
  }

  static absl::Status Decode(const Contents& contents,
                             google::protobuf::MessageLite& proto) {
    return DecodeBody(contents.bytes, proto);
  }
  template <typename Proto>
  static absl::Status Decode(const Contents& contents,
                             WithTensors<Proto>& received) {
    for (const Parcel& parcel : contents.parcels)
      received.tensors.push_back(parcel.tensor);
    return Decode(contents, received.message);
  }

  static Body BodyOf(const Message& message);

  struct Outgoing {
    template <typename P, typename Request>
    static Outgoing Of(Address<P> peer, const Request& request,
                       Clock::duration timeout) {
      return {peer.endpoint, RequestTypeOf<P, Request>(), Encoded(request),
              timeout};
    }
    template <typename P, typename Request>
    static std::vector<Outgoing> AllOf(const Requests<P, Request>& requests,
                                       Clock::duration timeout) {
      std::vector<Outgoing> all;
      for (const auto& [peer, request] : requests)
        all.push_back(Of(peer, request, timeout));
      return all;
    }

    Endpoint peer;
    uint64_t type;
    Body body;
    Clock::duration timeout;
  };

  struct Pending {
    Endpoint peer;
    Clock::time_point deadline;
    std::function<void(const Body&)> then;
  };

  template <typename Proto>
  static absl::StatusOr<Proto> Decoded(const Body& body) {
    TROUPE_RETURN_IF_ERROR(body.status());
    Proto proto;
    TROUPE_RETURN_IF_ERROR(Decode(*body, proto));
    return proto;
  }

  template <typename Proto>
  static std::function<void(const std::vector<Body>&)> DecodingAll(
      std::function<void(std::vector<absl::StatusOr<Proto>>)> then) {
    return [then = std::move(then)](const std::vector<Body>& bodies) {
      std::vector<absl::StatusOr<Proto>> answers;
      for (const Body& body : bodies) answers.push_back(Decoded<Proto>(body));
      then(std::move(answers));
    };
  }

  // The mailbox's handlers.
  template <typename Request, typename Reply>
  void HandleRequest(Takes<Request, Reply>& line, const Message& message) {
    const Caller<Reply> caller = {message.source, message.step};
    const auto handle = [this, &line, caller](absl::StatusOr<Request> request) {
      if (!request.ok())
        return SendReply(caller.endpoint, caller.request, request.status());
      line.On(caller, *std::move(request));
    };
    if (!message.body.has_value() || message.body.bytes() <= kLargeBytes)
      return handle(Decoded<Request>(BodyOf(message)));
    Offload([body = BodyOf(message)] { return Decoded<Request>(body); },
            [this, caller, handle](absl::StatusOr<Request> request) {
              // If the caller's loss has overtaken it, nothing would undo it.
              if (CanReach(caller.endpoint)) handle(std::move(request));
            });
  }
  void HandleStranger(const Message& message);
  void HandleReply(const Message& message);
  void HandleHostLost(HostId host, const absl::Status& reason);
  void HandleStop();

  void Send(const Outgoing& request, std::function<void(const Body&)> then);
  void SendAll(const std::vector<Outgoing>& requests,
               std::function<void(const std::vector<Body>&)> then);
  Body SendAndWait(Outgoing request, const Patience& patience,
                   std::function<void(const Body&)> if_late);
  void SendReply(Endpoint caller, uint64_t request, const Body& body);
  void FailPending(const std::function<bool(const Pending&)>& chosen,
                   const absl::Status& error);
  void WatchDeadlines();
  Scheduler& background();
  bool CanReach(Endpoint peer) const;

  Host& host_;
  const Endpoint endpoint_;
  const Log log_;
  Allocator allocator_;
  std::shared_ptr<Mailbox> mailbox_;  // Set when it is spawned.
  std::map<uint64_t, Pending> pending_;
  uint64_t last_request_ = 0;
  bool watching_deadlines_ = false;
};

// The base of the state class of an actor of protocol `P`. That class is
// abstract, and cannot be spawned, until it has an `On` for each request.
template <typename P>
class ActorOf : public Actor, public P {
 public:
  Address<P> address() const { return {endpoint()}; }

 protected:
  explicit ActorOf(Host& host) : Actor(host, P::kName) {}
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_ACTOR_H_
