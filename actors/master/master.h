#ifndef TROUPE_ACTORS_MASTER_MASTER_H_
#define TROUPE_ACTORS_MASTER_MASTER_H_

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "actors/actor.h"
#include "actors/master/membership.h"
#include "partition/session_graph.h"
#include "runtime/executor/custom_ops.h"

namespace troupe {

// The actor that knows the workers, places sessions' graphs, and makes and
// releases plans. It takes no part in steps. It must be its host's first actor,
// so that a client needs only the host's id to find it.
class Master final : public Actor {
 public:
  struct Options {
    std::shared_ptr<const CustomOps> ops;  // Not null.
    // Called on the actor once the workers have been told to shut down.
    std::function<void()> on_shut_down;
    // Called in the background before they are told. It may block.
    std::function<void()> before_shut_down;
  };

  Master(Host& host, Options options)
      : Actor(host), options_(std::move(options)) {}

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
    int holders = 0;
  };

  struct Hold {
    uint64_t plan = 0;
    Endpoint client = 0;
    uint64_t session = 0;  // 0 if it came by a published name.
  };

  struct Published {
    uint64_t plan = 0;
    pb::Request::Publish request;
  };

  using Requests = std::vector<std::pair<Endpoint, pb::Request>>;

  void OnRequest(Caller caller, pb::Request request) override;
  void OnHostLost(HostId host, const absl::Status& reason) override;

  // In master.cc: the cluster and its sessions.
  Answer Join(const pb::Request::Join& join);
  Answer CreateSession(Endpoint client, const pb::SessionConfig& config);
  void Extend(Caller caller,
              const std::shared_ptr<pb::Request::Extend>& request);
  void CloseSession(uint64_t id, const std::function<void()>& then);
  void ReportStatus(Caller caller, const pb::Request& request);
  void ShutDown(Caller caller, const pb::Request& request);
  void TellWorkers(const pb::Request& request,
                   const std::function<void(absl::Status)>& then);
  absl::StatusOr<Session*> FindSession(uint64_t id);

  // In master_plans.cc: plans and their holders.
  void MakeCallable(Caller caller, const pb::Request::MakeCallable& request);
  void Register(Caller caller, const pb::Request::MakeCallable& request,
                pb::Plan plan);
  absl::Status BindWorker(SessionWorker& worker);
  pb::Reply AddHold(Hold hold);
  Answer Publish(const pb::Request::Publish& request);
  Answer Attach(Endpoint client, const std::string& name);
  void ExportCallable(Caller caller, uint64_t handle);
  void Release(const std::function<bool(uint64_t handle, const Hold&)>& chosen,
               const std::function<void()>& then);
  void LetGo(uint64_t plan, Requests& requests);
  void Tell(const Requests& requests, const std::function<void()>& then);
  absl::StatusOr<uint64_t> FindPlan(uint64_t handle) const;
  absl::StatusOr<uint64_t> FindPublished(const std::string& name) const;

  const Options options_;
  Membership membership_;
  uint64_t last_id_ = 0;  // Of sessions, plans and handles alike.
  std::map<uint64_t, Session> sessions_;
  std::map<uint64_t, Plan> plans_;
  std::map<uint64_t, Hold> holds_;  // By handle.
  std::map<std::string, Published> published_;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_MASTER_MASTER_H_
