#ifndef TROUPE_ACTORS_MASTER_MASTER_H_
#define TROUPE_ACTORS_MASTER_MASTER_H_

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "actors/actor.h"
#include "actors/master/membership.h"
#include "partition/make_plan.h"
#include "proto/plan_summary.pb.h"
#include "runtime/executor/custom_op_registry.h"

namespace troupe {

// The actor that knows the workers, places sessions' graphs, and makes and
// releases plans. It takes no part in steps. It must be its host's first actor.
//
// Only its handlers touch its state. Importing and planning run in the
// background, on a SessionGraph, which is thread-safe.
class Master final : public ActorOf<MasterProtocol> {
 public:
  struct Options {
    std::shared_ptr<const CustomOps> ops;  // Not null.
    // Called on the actor once the workers have been told to shut down.
    std::function<void()> on_shut_down;
    // Whether a job queue runs beside it, to be stopped before the workers.
    bool has_job_queue = false;
  };

  Master(Host& host, Options options);

 private:
  // A worker as a session sees it, perhaps under another name.
  struct SessionWorker {
    pb::WorkerRef ref;
    std::string cluster_name;
    bool used = false;  // Whether it may hold the session's variables.
  };

  struct Session {
    Endpoint client = 0;
    pb::SessionConfig config;
    std::shared_ptr<SessionGraph> graph;
    std::map<std::string, SessionWorker> workers;  // By name in the session.
    std::map<std::string, uint64_t> plans;         // By serialized options.
  };

  // It lives while a handle or a published name holds it.
  struct Plan {
    uint64_t session = 0;
    std::shared_ptr<const SessionGraph> graph;
    pb::CallableOptions options;
    pb::PlanInterface interface;
    PlanSettings settings;  // With which it can be made again.
    int holders = 0;
  };

  // A plan that is being made or registered.
  struct Compile {
    Caller<pb::PlanHold> caller;
    pb::MakeCallableRequest request;
    PlanSettings settings;
    CancellationToken abandoned;
    size_t bytes = 0;  // Of the plan, once it is made.
  };

  struct Hold {
    uint64_t plan = 0;
    Endpoint client = 0;
    uint64_t session = 0;  // 0 if it came by a published name.
  };

  struct Published {
    uint64_t plan = 0;
    pb::PublishRequest request;
  };

  template <typename Request>
  using ToWorkers = Requests<WorkerProtocol, Request>;
  using Frees = ToWorkers<pb::FreePlanRequest>;

  // In master.cc: the cluster and its sessions.
  void On(Caller<pb::JoinReply> caller, pb::JoinRequest request) override;
  void On(Caller<pb::ClusterStatus> caller,
          pb::MembersRequest request) override;
  void On(Caller<pb::ClusterStatus> caller, pb::StatusRequest request) override;
  void On(Caller<pb::Done> caller, pb::ResetRequest request) override;
  void On(Caller<pb::Done> caller, pb::ShutDownRequest request) override;
  void On(Caller<pb::CreateSessionReply> caller,
          pb::CreateSessionRequest request) override;
  void On(Caller<pb::Done> caller, pb::ExtendRequest request) override;
  void On(Caller<pb::AddGradientsReply> caller,
          pb::AddGradientsRequest request) override;
  void On(Caller<pb::Done> caller, pb::CloseSessionRequest request) override;
  void OnHostLost(HostId host, const absl::Status& reason) override;

  absl::StatusOr<pb::CreateSessionReply> CreateSession(
      Endpoint client, const pb::SessionConfig& config);
  void CloseSession(uint64_t id, const std::function<void()>& then);
  Splitting SplittingOf(const pb::SessionConfig& config) const;
  absl::StatusOr<Session*> FindSession(uint64_t id);
  pb::ClusterStatus OwnStatus() const;
  // Asks every worker that is not lost, and gives `then` the first failure.
  template <typename Request>
  void AskEveryWorker(const Request& request,
                      const std::function<void(absl::Status)>& then);

  // For requests that free something. A worker that is lost holds nothing, so
  // their failures do not matter.
  template <typename Request>
  void Tell(const ToWorkers<Request>& requests,
            const std::function<void()>& then) {
    AskAll(requests, [then](const auto& /*answers*/) { then(); });
  }

  // In master_plans.cc: plans and their holders.
  void On(Caller<pb::PlanHold> caller,
          pb::MakeCallableRequest request) override;
  void On(Caller<pb::Done> caller, pb::AbandonCompileRequest request) override;
  void On(Caller<pb::Done> caller, pb::ReleaseRequest request) override;
  void On(Caller<pb::ExportCallableReply> caller,
          pb::ExportCallableRequest request) override;
  void On(Caller<pb::PlanSummary> caller,
          pb::SummarizePlanRequest request) override;
  void On(Caller<pb::Done> caller, pb::PublishRequest request) override;
  void On(Caller<pb::PlanHold> caller, pb::AttachRequest request) override;
  void On(Caller<pb::Done> caller, pb::UnpublishRequest request) override;

  void Register(uint64_t id, pb::Plan plan);
  // The session that still wants the plan, or why none does.
  absl::StatusOr<Session*> OwnerOf(const Compile& compile);
  void EndCompile(uint64_t id, const absl::StatusOr<pb::PlanHold>& answer);
  void AbandonCompiles(const std::function<bool(const Compile&)>& chosen);
  // Says which of the plan's workers is lost or has been replaced, if any.
  absl::Status CheckWorkers(uint64_t plan) const;
  absl::Status BindWorker(SessionWorker& worker);
  pb::PlanHold AddHold(Hold hold);
  absl::Status Publish(const pb::PublishRequest& request, Frees& frees);
  void Release(const std::function<bool(uint64_t handle, const Hold&)>& chosen,
               const std::function<void()>& then);
  void LetGo(uint64_t plan, Frees& frees);
  absl::StatusOr<uint64_t> FindPlan(uint64_t handle) const;
  absl::StatusOr<uint64_t> FindPublished(const std::string& name) const;

  // In master_state.cc: where a session's state is.
  void On(Caller<pb::StateList> caller, pb::ListStateRequest request) override;
  void On(Caller<pb::StateLocations> caller,
          pb::LocateStateRequest request) override;

  absl::StatusOr<pb::StateLocations> LocateState(
      const pb::LocateStateRequest& request);
  absl::StatusOr<pb::StateLocations> LocateStateOfPlan(
      const pb::LocateStateRequest& request);

  const Options options_;
  const absl::StatusOr<uint32_t> fan_out_;
  bool shutting_down_ = false;
  Membership membership_;
  uint64_t last_id_ = 0;  // Of sessions, plans and handles alike.
  std::map<uint64_t, Session> sessions_;
  std::map<uint64_t, std::shared_ptr<Compile>> compiles_;  // By plan.
  std::map<uint64_t, Plan> plans_;
  std::map<uint64_t, Hold> holds_;  // By handle.
  std::map<std::string, Published> published_;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_MASTER_MASTER_H_
