#ifndef TROUPE_ACTORS_CLIENT_CLIENT_H_
#define TROUPE_ACTORS_CLIENT_CLIENT_H_

#include "actors/actor.h"
#include "actors/options.h"
#include "runtime/executor/step_client.h"

namespace troupe {

// The actor through which a process's sessions talk to a master and run steps.
// Its public functions block, and are for any thread but an actor's.
class Client final : public Actor {
 public:
  Client(Host& host, Endpoint master);

  absl::StatusOr<pb::Reply> CallMaster(
      const pb::Request& request, Clock::duration timeout = kLongestRequest);

  absl::StatusOr<ClusterStatus> GetStatus();

  // Returns when the master has closed its port and connections.
  absl::Status ShutDownCluster();

  // UNAVAILABLE if the master is lost, or has given up on this client.
  absl::Status CheckMaster();

  // Whether the master says that the worker's place has gone to another.
  bool WasReplaced(const StepPeer& worker);

  Endpoint master() const { return master_; }
  StepClient& steps() { return steps_; }

 private:
  // Only what the master knows by itself, and with a short deadline.
  absl::StatusOr<pb::Reply> GetQuickStatus();

  void OnStepMessage(Message message) override {
    steps_.Deliver(std::move(message));
  }
  void AbortStepsWith(HostId host, const absl::Status& reason) override {
    steps_.HostLost(host, reason);
  }

  const Endpoint master_;
  StepClient steps_;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_CLIENT_CLIENT_H_
