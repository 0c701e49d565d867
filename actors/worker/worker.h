#ifndef TROUPE_ACTORS_WORKER_WORKER_H_
#define TROUPE_ACTORS_WORKER_WORKER_H_

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "actors/actor.h"
#include "runtime/device/resource.h"
#include "runtime/executor/custom_ops.h"
#include "runtime/executor/leased_plan.h"
#include "runtime/executor/step_server.h"

namespace troupe {

// The actor of one device. It holds each session's variables there and each
// plan's partition, and serves their steps.
class Worker final : public Actor {
 public:
  struct Options {
    Device::Options device;
    std::shared_ptr<const CustomOps> ops;  // Not null.
    // The folders whose files graphs may touch. Unset: all.
    std::optional<std::vector<std::string>> allowed_folders;
    // Called on the actor with OK when the master says to shut down, or with
    // the reason when the master is lost.
    std::function<void(absl::Status)> on_dismissed;
  };

  Worker(Host& host, Options options);

  // Joins `master` with the workers that `join` lists, this one among them.
  absl::StatusOr<pb::Reply> Join(Endpoint master,
                                 const pb::Request::Join& join);

  // The plan, if it is here and may be leased. Thread-safe.
  std::shared_ptr<LeasedPlan> FindLease(uint64_t plan) const;

  Allocator& allocator() override { return device_.allocator(); }

 private:
  struct SessionState;
  struct PlanLife;

  void OnRequest(Caller caller, pb::Request request) override;
  void OnHostLost(HostId host, const absl::Status& reason) override;
  void OnStop() override;
  void OnStepMessage(Message message) override {
    steps_.Deliver(std::move(message));
  }
  void AbortStepsWith(HostId host, const absl::Status& reason) override {
    steps_.HostLost(host, reason);
  }

  void RegisterPlan(Caller caller,
                    const std::shared_ptr<pb::Request::RegisterPlan>& request);
  absl::Status Compile(const pb::Request::RegisterPlan& request,
                       const std::shared_ptr<PlanLife>& life);
  absl::StatusOr<std::vector<StepPeer>> ReachPeers(
      const pb::Request::RegisterPlan& request);
  void DropPlan(uint64_t id);
  pb::Reply Status();

  const Options options_;
  Device device_;
  std::atomic<Endpoint> master_{0};
  const std::shared_ptr<ResourceStore> shared_resources_ =
      std::make_shared<ResourceStore>();
  std::map<uint64_t, std::shared_ptr<SessionState>> sessions_;
  std::map<uint64_t, std::shared_ptr<PlanLife>> plans_;
  mutable std::mutex leases_mutex_;
  std::map<uint64_t, std::shared_ptr<LeasedPlan>> leases_;
  StepServer steps_;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_WORKER_WORKER_H_
