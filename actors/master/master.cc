#include "actors/master/master.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "proto/job_control.pb.h"
#include "runtime/executor/steps/step_protocol.h"
#include "runtime/executor/steps/step_tree.h"

namespace troupe {
namespace {

// A worker that is frozen, but not yet lost, must not hold up a report.
constexpr std::chrono::seconds kStatusTimeout{2};

// Leaves out the job "worker"'s devices of other kinds than `choice`, and puts
// those of other jobs last, where only a graph that asks for them uses them.
absl::Status KeepChosenKind(absl::string_view choice, int64_t needed,
                            std::vector<const Membership::Member*>& members) {
  if (choice.empty()) return absl::OkStatus();
  std::vector<pb::DeviceDescription> devices;
  devices.reserve(members.size());
  for (const auto* member : members) devices.push_back(member->description);
  TROUPE_RETURN_IF_ERROR(CheckChoice(devices, choice, needed));
  const auto meets = [&](const Membership::Member* member) {
    return MeetsChoice(member->description, choice);
  };
  std::erase_if(members, [&](const Membership::Member* member) {
    return member->job == "worker" && !meets(member);
  });
  std::stable_partition(members.begin(), members.end(), meets);
  return absl::OkStatus();
}

}  // namespace

Master::Master(Host& host, Options options)
    : ActorOf(host), options_(std::move(options)), fan_out_(ChosenFanOut()) {}

void Master::OnHostLost(HostId host, const absl::Status& reason) {
  for (const Membership::Member& member : membership_.members()) {
    if (HostOf(member.ref.endpoint()) != host) continue;
    if (shutting_down_) {
      log().Info("worker ", member.ref.device(), " has left");
    } else {
      log().Warning("worker ", member.ref.device(), " (pid ", member.pid,
                    ") is lost: ", reason.message());
    }
  }
  std::vector<std::string> healthy;
  for (const auto& [name, published] : published_) {
    if (CheckWorkers(published.plan).ok()) healthy.push_back(name);
  }
  membership_.LoseHost(host, reason);
  for (const std::string& name : healthy) {
    if (!shutting_down_ && !CheckWorkers(published_[name].plan).ok())
      log().Warning("the callable published as '", name, "' is lost with it");
  }
  std::vector<uint64_t> orphans;
  for (const auto& [id, session] : sessions_) {
    if (HostOf(session.client) == host) orphans.push_back(id);
  }
  for (uint64_t id : orphans) {
    log().Warning("client ", ActorId(sessions_[id].client), " of session ", id,
                  " is lost: ", reason.message());
    CloseSession(id, [] {});
  }
  AbandonCompiles([&](const Compile& compile) {
    return HostOf(compile.caller.endpoint) == host;
  });
  Release(
      [&](uint64_t, const Hold& hold) { return HostOf(hold.client) == host; },
      [] {});
}

void Master::On(Caller<pb::JoinReply> caller, pb::JoinRequest request) {
  const absl::StatusOr<std::vector<std::string>> names =
      membership_.Join(request);
  if (!names.ok()) {
    log().Info("a worker (pid ", request.pid(),
               ") is refused: ", names.status().message());
    return Respond(caller, names.status());
  }
  for (int i = 0; i < request.worker_size(); ++i) {
    log().Info("worker ", (*names)[i], " has joined (",
               ActorId(request.worker(i)), ", pid ", request.pid(),
               request.address().empty() ? "" : ", at ", request.address(),
               ")");
  }
  pb::JoinReply reply;
  reply.mutable_device()->Add(names->begin(), names->end());
  Respond(caller, reply);
}

void Master::On(Caller<pb::CreateSessionReply> caller,
                pb::CreateSessionRequest request) {
  Respond(caller, CreateSession(caller.endpoint, request.config()));
}

absl::StatusOr<pb::CreateSessionReply> Master::CreateSession(
    Endpoint client, const pb::SessionConfig& config) {
  std::vector<const Membership::Member*> members;
  for (Endpoint endpoint : config.worker()) {
    members.push_back(membership_.Find(endpoint));
    if (members.back() == nullptr)
      return Unavailable(
          "a worker that was chosen for the session has left the cluster");
  }
  if (members.empty()) {
    for (const Membership::Member& member : membership_.members())
      members.push_back(&member);
    // Lost workers may come back, but must not be the default device.
    std::stable_partition(members.begin(), members.end(),
                          [](const auto* member) { return member->loss.ok(); });
  }
  if (members.empty())
    return Unavailable(
        "the cluster has no workers yet; start one with 'troupe worker "
        "--join'");

  const Splitting splitting = SplittingOf(config);
  const Replication& replication = splitting.replication;
  TROUPE_RETURN_IF_ERROR(KeepChosenKind(
      config.device(), int64_t{splitting.stages} * replication.replicas,
      members));
  if (splitting.stages > std::ssize(members))
    return InvalidArgument("split=", splitting.stages, " needs ",
                           splitting.stages, " workers, but the cluster has ",
                           members.size(),
                           "; start more, or use a smaller split");

  pb::CreateSessionReply reply;
  reply.set_session(++last_id_);
  Session& session = sessions_[reply.session()] = {client, config};
  std::vector<DeviceInfo> devices;
  for (const Membership::Member* member : members) {
    SessionWorker worker = {member->ref, member->ref.device()};
    if (!config.worker().empty())
      worker.ref.set_device(
          FullDeviceName("worker", static_cast<int>(devices.size()), 0));
    devices.push_back({worker.ref.device(), HostOf(worker.ref.endpoint()),
                       member->description.memory_bytes(),
                       member->description.is_accelerator()});
    reply.add_memory_bytes(devices.back().memory_bytes);
    reply.add_is_accelerator(devices.back().is_accelerator);
    reply.add_device(worker.ref.device());
    session.workers[devices.back().name] = std::move(worker);
  }
  const int replica_size = config.devices_each() > 0 || replication.replicas > 1
                               ? replication.devices_each
                               : 0;
  session.graph = std::make_shared<SessionGraph>(
      options_.ops->ops(), DeviceSet(std::move(devices), replica_size),
      config.allow_soft_placement(), splitting);
  log().Info("session ", reply.session(), " is open, for client ",
             ActorId(client));
  return reply;
}

Splitting Master::SplittingOf(const pb::SessionConfig& config) const {
  const int stages = std::max(config.split(), 1);
  return {
      stages,
      config.shard_optimizer(),
      std::max<int64_t>(config.batch_rows(), 1),
      {std::max(config.replicas(), 1), std::max(config.devices_each(), stages),
       std::max(config.microbatches(), 1)},
      &options_.ops->kernels()};
}

absl::StatusOr<Master::Session*> Master::FindSession(uint64_t id) {
  const auto found = sessions_.find(id);
  if (found == sessions_.end())
    return FailedPrecondition("the session is closed");
  return &found->second;
}

void Master::On(Caller<pb::Done> caller, pb::ExtendRequest request) {
  const absl::StatusOr<Session*> session = FindSession(request.session());
  if (!session.ok()) return Respond(caller, session.status());
  Offload(
      [graph = (*session)->graph, request = std::move(request)]() mutable {
        return graph->Extend(std::move(*request.mutable_graph()),
                             request.must_fit(), request.packed_nodes());
      },
      [this, caller](const absl::Status& status) { Respond(caller, status); });
}

void Master::On(Caller<pb::AddGradientsReply> caller,
                pb::AddGradientsRequest request) {
  const absl::StatusOr<Session*> session = FindSession(request.session());
  if (!session.ok()) return Respond(caller, session.status());
  Offload(
      [graph = (*session)->graph, request = std::move(request)] {
        return graph->AddGradients(request);
      },
      [this, caller](const absl::StatusOr<pb::AddGradientsReply>& reply) {
        Respond(caller, reply);
      });
}

void Master::On(Caller<pb::Done> caller, pb::CloseSessionRequest request) {
  CloseSession(request.session(),
               [this, caller] { Respond(caller, absl::OkStatus()); });
}

void Master::CloseSession(uint64_t id, const std::function<void()>& then) {
  ToWorkers<pb::CloseSessionRequest> requests;
  if (auto session = sessions_.extract(id)) {
    log().Info("session ", id, " is closed");
    AbandonCompiles([id](const Compile& compile) {
      return compile.request.session() == id;
    });
    pb::CloseSessionRequest close;
    close.set_session(id);
    for (const auto& [name, worker] : session.mapped().workers) {
      if (worker.used) requests.emplace_back(AddressOf(worker.ref), close);
    }
  }
  Release([id](uint64_t,
               const Hold& hold) { return id != 0 && hold.session == id; },
          [this, requests, then] { Tell(requests, then); });
}

pb::ClusterStatus Master::OwnStatus() const {
  pb::ClusterStatus status;
  status.set_master_pid(getpid());
  status.set_sessions(std::ssize(sessions_));
  status.set_plans(std::ssize(plans_));
  for (const auto& [name, published] : published_) {
    status.add_published(name);
    status.add_published_plan(published.plan);
    if (!CheckWorkers(published.plan).ok()) status.add_published_lost(name);
  }
  for (const Membership::Member& member : membership_.members()) {
    pb::WorkerStatus& worker = *status.add_worker();
    *worker.mutable_ref() = member.ref;
    worker.set_pid(member.pid);
    *worker.mutable_description() = member.description;
    worker.set_lost(!member.loss.ok());
  }
  return status;
}

void Master::On(Caller<pb::ClusterStatus> caller,
                pb::MembersRequest /*request*/) {
  Respond(caller, OwnStatus());
}

void Master::On(Caller<pb::ClusterStatus> caller, pb::StatusRequest request) {
  ToWorkers<pb::StatusRequest> requests;
  for (const Membership::Member& member : membership_.members())
    requests.emplace_back(AddressOf(member.ref), request);
  const auto merge = [this, caller,
                      status = OwnStatus()](const auto& answers) mutable {
    for (int i = 0; i < std::ssize(answers); ++i) {
      pb::WorkerStatus& worker = *status.mutable_worker(i);
      if (answers[i].ok()) worker.MergeFrom(*answers[i]);
      worker.set_silent(absl::IsDeadlineExceeded(answers[i].status()));
    }
    Respond(caller, status);
  };
  AskAll(requests, merge, kStatusTimeout);
}

template <typename Request>
void Master::AskEveryWorker(const Request& request,
                            const std::function<void(absl::Status)>& then) {
  ToWorkers<Request> requests;
  std::vector<std::string> devices;
  for (const Membership::Member& member : membership_.members()) {
    if (!member.loss.ok()) continue;
    requests.emplace_back(AddressOf(member.ref), request);
    devices.push_back(member.ref.device());
  }
  AskAll(requests, [then, devices](const auto& answers) {
    absl::Status status;
    for (size_t i = 0; i < answers.size(); ++i)
      status.Update(Annotate(answers[i].status(), "worker " + devices[i]));
    then(status);
  });
}

void Master::On(Caller<pb::Done> caller, pb::ResetRequest request) {
  log().Info("client ", ActorId(caller.endpoint), " resets the containers '",
             absl::StrJoin(request.container(), "', '"), "'");
  AskEveryWorker(request, [this, caller](const absl::Status& status) {
    Respond(caller, status);
  });
}

void Master::On(Caller<pb::Done> caller, pb::ShutDownRequest request) {
  if (!std::exchange(shutting_down_, true))
    log().Info("shutting down, as client ", ActorId(caller.endpoint), " asks");
  const auto dismiss = [this, caller, request] {
    AskEveryWorker(request, [this, caller](const absl::Status&) {
      Respond(caller, absl::OkStatus());
      if (options_.on_shut_down) options_.on_shut_down();
    });
  };
  if (!options_.has_job_queue) return dismiss();
  Ask(QueueBeside(address()), pb::StopJobsRequest(),
      [dismiss](const auto& /*answer*/) { dismiss(); });
}

}  // namespace troupe
