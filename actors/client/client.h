#ifndef TROUPE_ACTORS_CLIENT_CLIENT_H_
#define TROUPE_ACTORS_CLIENT_CLIENT_H_

#include <atomic>

#include "actors/actor.h"
#include "actors/options.h"
#include "runtime/executor/steps/step_client.h"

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

  // If `patience` runs out first, the master stops the compile and frees what
  // it has made.
  absl::StatusOr<pb::PlanHold> MakeCallable(pb::MakeCallableRequest request,
                                            const Patience& patience = {});

  // Gives a hold back, without waiting for that.
  void ReleaseLater(uint64_t handle);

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

  void OnStart() override;
  void OnHostLost(HostId host, const absl::Status& reason) override;
  void OnStop() override;
  void OnStepMessage(Message message) override {
    steps_.Deliver(std::move(message));
  }
  void AbortStepsWith(HostId host, const absl::Status& reason) override {
    steps_.HostLost(host, reason);
  }

  const Address<MasterProtocol> master_;
  std::atomic<uint64_t> last_ticket_{0};
  StepClient steps_;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_CLIENT_CLIENT_H_
