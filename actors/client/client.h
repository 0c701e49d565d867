#ifndef TROUPE_ACTORS_CLIENT_CLIENT_H_
#define TROUPE_ACTORS_CLIENT_CLIENT_H_

#include "actors/actor.h"
#include "actors/options.h"
#include "runtime/executor/step_client.h"

namespace troupe {

// The actor through which a process's sessions talk to a master and run steps.
// Its public functions block, and are for any thread but an actor's.
class Client final : public ActorOf<ClientProtocol> {
 public:
  Client(Host& host, Address<MasterProtocol> master);

  template <typename Request>
  AnswerTo<MasterProtocol, Request> CallMaster(
      const Request& request, Clock::duration timeout = kLongestRequest) {
    return Explained(Call(master_, request, timeout));
  }

  // Only a standing cluster has a job queue.
  template <typename Request>
  AnswerTo<QueueProtocol, Request> CallQueue(const Request& request) {
    return Explained(Call(QueueBeside(master_), request));
  }

  absl::StatusOr<ClusterStatus> GetStatus();

  // Returns when the master has closed its port and connections.
  absl::Status ShutDownCluster();

  // UNAVAILABLE if the master is lost, or has given up on this client.
  absl::Status CheckMaster();

  // Whether the master says that the worker's place has gone to another.
  bool WasReplaced(const StepPeer& worker);

  bool HasMaster() const;  // False once the master is lost.
  Address<MasterProtocol> master() const { return master_; }
  StepClient& steps() { return steps_; }

 private:
  // Says so if the master's loss is what failed a request.
  template <typename Reply>
  absl::StatusOr<Reply> Explained(absl::StatusOr<Reply> answer) const {
    if (answer.ok() || HasMaster()) return answer;
    return Annotate(answer.status(), "the cluster's master is lost");
  }

  void OnStepMessage(Message message) override {
    steps_.Deliver(std::move(message));
  }
  void AbortStepsWith(HostId host, const absl::Status& reason) override {
    steps_.HostLost(host, reason);
  }

  const Address<MasterProtocol> master_;
  StepClient steps_;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_CLIENT_CLIENT_H_
