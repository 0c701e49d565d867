#include "actors/worker/worker.h"

#include <utility>

#include "actors/host.h"
#include "actors/timings.h"
#include "runtime/device/file_access.h"
#include "runtime/graph/codec/import.h"

namespace troupe {

// It lasts until its session has closed and its last plan has gone, so that a
// published callable keeps its variables.
struct Worker::SessionState {
  ResourceStore resources;
  FileAccess files;
};

// Held by all that uses a plan's program, so that its end is the moment when
// the plan has been freed.
struct Worker::PlanLife {
  ~PlanLife() {
    session.reset();
    if (on_freed) on_freed();
  }

  std::shared_ptr<SessionState> session;
  std::function<void()> on_freed;
};

Worker::Worker(Host& host, Options options)
    : Actor(host),
      options_(std::move(options)),
      device_(options_.ops->kernels(), options_.device),
      steps_(endpoint(), host.router(), host.steps(), EncodeTimings) {}

absl::StatusOr<pb::Reply> Worker::Join(Endpoint master,
                                       const pb::Request::Join& join) {
  master_ = master;
  pb::Request request;
  *request.mutable_join() = join;
  return Call(master, request);
}

void Worker::OnRequest(Caller caller, pb::Request request) {
  switch (request.kind_case()) {
    case pb::Request::kRegisterPlan:
      return RegisterPlan(caller, std::shared_ptr<pb::Request::RegisterPlan>(
                                      request.release_register_plan()));
    case pb::Request::kFreePlan:
      if (const auto plan = plans_.find(request.free_plan().plan());
          plan != plans_.end()) {
        plan->second->on_freed = [this, caller] {
          Post([this, caller] { Respond(caller, pb::Reply()); });
        };
        return DropPlan(plan->first);
      }
      break;
    case pb::Request::kCloseSession:
      sessions_.erase(request.close_session().session());
      if (sessions_.empty()) device_.allocator().Trim();
      break;
    case pb::Request::kReset:
      for (const std::string& container : request.reset().container())
        shared_resources_->Clear(container);
      break;
    case pb::Request::kGetStatus:
      return Respond(caller, Status());
    case pb::Request::kShutDown:
      Respond(caller, pb::Reply());
      if (options_.on_dismissed) options_.on_dismissed(absl::OkStatus());
      return;
    default:
      return Actor::OnRequest(caller, std::move(request));
  }
  Respond(caller, pb::Reply());
}

void Worker::OnHostLost(HostId host, const absl::Status& reason) {
  if (host != HostOf(master_)) return;
  steps_.Leave(absl::StrCat("it has lost the master: ", reason.message()));
  if (options_.on_dismissed)
    options_.on_dismissed(Annotate(reason, "the master is lost"));
}

void Worker::OnStop() {
  steps_.Leave("it has left the cluster");
  while (!plans_.empty()) DropPlan(plans_.begin()->first);
  sessions_.clear();
}

void Worker::RegisterPlan(
    Caller caller, const std::shared_ptr<pb::Request::RegisterPlan>& request) {
  std::shared_ptr<SessionState>& session = sessions_[request->session()];
  if (session == nullptr) {
    session.reset(new SessionState{
        // NOLINT(modernize-make-shared): its members cannot move.
        ResourceStore(shared_resources_, {request->shared_container().begin(),
                                          request->shared_container().end()}),
        options_.allowed_folders ? FileAccess(*options_.allowed_folders)
                                 : FileAccess()});
  }
  const auto life = plans_[request->plan()] = std::make_shared<PlanLife>();
  life->session = session;
  Offload([this, request, life] { return Compile(*request, life); },
          [this, caller, id = request->plan()](const absl::Status& status) {
            // The master may have given up meanwhile.
            if (!status.ok() || !plans_.contains(id)) DropPlan(id);
            Respond(caller, status.ok() ? Answer(pb::Reply()) : status);
          });
}

absl::Status Worker::Compile(const pb::Request::RegisterPlan& request,
                             const std::shared_ptr<PlanLife>& life) {
  if (request.index() >= static_cast<uint32_t>(request.worker_size()))
    return Internal("the plan does not list this worker");
  const OpRegistry& ops = options_.ops->ops();
  auto program = std::make_shared<Program>(Program{
      .keep_alive = life,
      .device_name = request.worker(static_cast<int>(request.index())).device(),
      .graph = Graph(ops),
      .environment = {&device_, &life->session->resources,
                      &life->session->files}});
  TROUPE_RETURN_IF_ERROR(
      ExtendGraph(request.partition().graph(), program->graph));
  for (const auto& [name, body] : request.partition().function()) {
    TROUPE_RETURN_IF_ERROR(ExtendGraph(
        body, program->functions.emplace(name, Graph(ops)).first->second));
  }
  if (!request.leased()) {
    TROUPE_ASSIGN_OR_RETURN(std::vector<StepPeer> peers, ReachPeers(request));
    return steps_.AddPlan(request.plan(), std::move(program), std::move(peers));
  }
  TROUPE_ASSIGN_OR_RETURN(std::shared_ptr<LeasedPlan> plan,
                          LeasedPlan::Create(std::move(program)));
  std::lock_guard lock(leases_mutex_);
  leases_[request.plan()] = std::move(plan);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<StepPeer>> Worker::ReachPeers(
    const pb::Request::RegisterPlan& request) {
  std::vector<StepPeer> peers(request.worker_size());
  for (uint32_t index : request.partition().peer()) {
    if (index >= peers.size())
      return Internal("the plan names a peer that it does not list");
    const pb::WorkerRef& peer = request.worker(static_cast<int>(index));
    peers[index] = {peer.device(), peer.endpoint()};
    // One of each pair connects, and no step starts before both have answered.
    if (peer.endpoint() < endpoint()) continue;
    const absl::Status reached = host().Reach(peer.endpoint(), peer.address());
    if (!reached.ok()) return WorkerLost(peer.device(), reached.message());
  }
  return peers;
}

void Worker::DropPlan(uint64_t id) {
  steps_.RemovePlan(id);
  {
    std::lock_guard lock(leases_mutex_);
    leases_.erase(id);
  }
  plans_.erase(id);
}

std::shared_ptr<LeasedPlan> Worker::FindLease(uint64_t plan) const {
  std::lock_guard lock(leases_mutex_);
  const auto found = leases_.find(plan);
  return found != leases_.end() ? found->second : nullptr;
}

pb::Reply Worker::Status() {
  pb::Reply reply;
  pb::WorkerStatus& status = *reply.mutable_status()->add_worker();
  status.set_plans(std::ssize(plans_));
  status.set_bytes_in_use(device_.allocator().bytes_in_use());
  status.set_in_process_bytes_sent(
      steps_.bytes_sent(TransportKind::kInProcess));
  status.set_actor_bytes_sent(steps_.bytes_sent(TransportKind::kActors));
  status.set_mpi_bytes_sent(steps_.bytes_sent(TransportKind::kMpi));
  for (std::string& wait : steps_.DescribeWaits())
    status.add_waiting(std::move(wait));
  return reply;
}

}  // namespace troupe
