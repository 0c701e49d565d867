#ifndef TROUPE_ACTORS_ACTOR_H_
#define TROUPE_ACTORS_ACTOR_H_

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "proto/control.pb.h"
#include "runtime/core/cancellation.h"
#include "runtime/core/status.h"
#include "runtime/messaging/transport.h"

namespace troupe {

class Host;
class Mailbox;

// Whom to answer.
struct Caller {
  Endpoint endpoint = 0;
  uint64_t request = 0;
};

// The state of a CAF actor, and what all actors can do. Its handlers run one at
// a time and neither block nor compute: they hand work to Offload.
//
// Requests and replies go through the host's router, so an actor reaches any
// other in the same way, in this process, over TCP or over MPI. Messages of
// steps skip the mailbox.
class Actor : public MessageSink, public std::enable_shared_from_this<Actor> {
 public:
  // A backstop: the loss of a peer ends a request much sooner.
  static constexpr std::chrono::minutes kLongestRequest{30};

  explicit Actor(Host& host);
  ~Actor() override;

  Endpoint endpoint() const { return endpoint_; }
  Host& host() const { return host_; }

  // From a thread that is no actor's: sends a request as this actor, and waits.
  absl::StatusOr<pb::Reply> Call(Endpoint peer, const pb::Request& request,
                                 Clock::duration timeout = kLongestRequest);

  void Deliver(Message message) final;
  void HostLost(HostId host, const absl::Status& reason) final;
  Allocator& allocator() override { return allocator_; }

 protected:
  using Answer = absl::StatusOr<pb::Reply>;

  // Every request must get a Respond, now or later.
  virtual void OnRequest(Caller caller, pb::Request request);
  virtual void OnHostLost(HostId /*host*/, const absl::Status& /*reason*/) {}
  virtual void OnStop() {}

  // These two are called on any thread, at once.
  virtual void OnStepMessage(Message /*message*/) {}
  virtual void AbortStepsWith(HostId /*host*/, const absl::Status& /*reason*/) {
  }

  void Respond(Caller caller, const Answer& answer);  // From any thread.

  // `then` runs on this actor, exactly once. A peer that is lost is
  // UNAVAILABLE.
  void Ask(Endpoint peer, const pb::Request& request,
           std::function<void(Answer)> then,
           Clock::duration timeout = kLongestRequest);
  void AskAll(const std::vector<std::pair<Endpoint, pb::Request>>& requests,
              std::function<void(std::vector<Answer>)> then,
              Clock::duration timeout = kLongestRequest);

  // Runs `work` on a background thread, then `then(result)` on this actor.
  template <typename Work, typename Then>
  void Offload(Work work, Then then) {
    RunInBackground([self = shared_from_this(), work = std::move(work),
                     then = std::move(then)]() mutable {
      auto result = std::make_shared<decltype(work())>(work());
      self->Post([result, then = std::move(then)]() mutable {
        then(std::move(*result));
      });
    });
  }

  // Runs `handler` on this actor, unless that has stopped. From any thread.
  void Post(std::function<void()> handler, Clock::duration delay = {});

 private:
  friend class ActorRuntime;

  struct Pending {
    Endpoint peer;
    Clock::time_point deadline;
    std::function<void(Answer)> then;
  };

  // The mailbox's handlers.
  void HandleRequest(const Message& message);
  void HandleReply(const Message& message);
  void HandleHostLost(HostId host, const absl::Status& reason);
  void HandleStop();

  void SendRequest(Endpoint peer, const absl::StatusOr<Tensor>& body,
                   Clock::duration timeout, std::function<void(Answer)> then);
  void FailPending(const std::function<bool(const Pending&)>& chosen,
                   const absl::Status& error);
  void WatchDeadlines();
  void RunInBackground(std::function<void()> work);

  Host& host_;
  const Endpoint endpoint_;
  Allocator allocator_;
  std::shared_ptr<Mailbox> mailbox_;  // Set when it is spawned.
  std::map<uint64_t, Pending> pending_;
  uint64_t last_request_ = 0;
  bool watching_deadlines_ = false;
};

// A protobuf as the body of a message, and back.
absl::StatusOr<Tensor> EncodeBody(const google::protobuf::MessageLite& proto);
absl::Status DecodeBody(const Tensor& body,
                        google::protobuf::MessageLite& proto);

}  // namespace troupe

#endif  // TROUPE_ACTORS_ACTOR_H_
