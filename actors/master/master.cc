#include "actors/master/master.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "runtime/executor/step_protocol.h"

namespace troupe {
namespace {

// A worker that is frozen, but not yet lost, must not hold up a report.
constexpr std::chrono::seconds kStatusTimeout{2};

}  // namespace

void Master::OnRequest(Caller caller, pb::Request request) {
  const auto done = [this, caller] { Respond(caller, pb::Reply()); };
  switch (request.kind_case()) {
    case pb::Request::kJoin:
      return Respond(caller, Join(request.join()));
    case pb::Request::kCreateSession:
      return Respond(caller, CreateSession(caller.endpoint,
                                           request.create_session().config()));
    case pb::Request::kExtend:
      return Extend(caller, std::shared_ptr<pb::Request::Extend>(
                                request.release_extend()));
    case pb::Request::kCloseSession:
      return CloseSession(request.close_session().session(), done);
    case pb::Request::kMakeCallable:
      return MakeCallable(caller, request.make_callable());
    case pb::Request::kRelease:
      return Release(
          [&](uint64_t handle, const Hold&) {
            return handle == request.release().handle();
          },
          done);
    case pb::Request::kExportCallable:
      return ExportCallable(caller, request.export_callable().handle());
    case pb::Request::kPublish:
      return Respond(caller, Publish(request.publish()));
    case pb::Request::kAttach:
      return Respond(caller, Attach(caller.endpoint, request.attach().name()));
    case pb::Request::kUnpublish: {
      const absl::StatusOr<uint64_t> plan =
          FindPublished(request.unpublish().name());
      if (!plan.ok()) return Respond(caller, plan.status());
      published_.erase(request.unpublish().name());
      Requests requests;
      LetGo(*plan, requests);
      return Tell(requests, done);
    }
    case pb::Request::kGetStatus:
      return ReportStatus(caller, request);
    case pb::Request::kReset:
      return TellWorkers(request, [this, caller](const absl::Status& status) {
        Respond(caller, status.ok() ? Answer(pb::Reply()) : status);
      });
    case pb::Request::kShutDown:
      return ShutDown(caller, request);
    default:
      return Actor::OnRequest(caller, std::move(request));
  }
}

void Master::OnHostLost(HostId host, const absl::Status& reason) {
  membership_.LoseHost(host, reason);
  std::vector<uint64_t> orphans;
  for (const auto& [id, session] : sessions_) {
    if (HostOf(session.client) == host) orphans.push_back(id);
  }
  for (uint64_t id : orphans) CloseSession(id, [] {});
  Release(
      [&](uint64_t, const Hold& hold) { return HostOf(hold.client) == host; },
      [] {});
}

Actor::Answer Master::Join(const pb::Request::Join& join) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                          membership_.Join(join));
  pb::Reply reply;
  reply.mutable_device()->Add(names.begin(), names.end());
  return reply;
}

Actor::Answer Master::CreateSession(Endpoint client,
                                    const pb::SessionConfig& config) {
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

  pb::Reply reply;
  reply.set_session(++last_id_);
  Session& session = sessions_[reply.session()] = {client, config};
  std::vector<DeviceInfo> devices;
  for (const Membership::Member* member : members) {
    SessionWorker worker = {member->ref, member->ref.device()};
    if (!config.worker().empty())
      worker.ref.set_device(
          FullDeviceName("worker", static_cast<int>(devices.size()), 0));
    devices.push_back({worker.ref.device(), HostOf(worker.ref.endpoint())});
    reply.add_device(worker.ref.device());
    session.workers[devices.back().name] = std::move(worker);
  }
  session.graph = std::make_shared<SessionGraph>(options_.ops->ops(),
                                                 DeviceSet(std::move(devices)),
                                                 config.allow_soft_placement());
  return reply;
}

absl::StatusOr<Master::Session*> Master::FindSession(uint64_t id) {
  const auto found = sessions_.find(id);
  if (found == sessions_.end())
    return FailedPrecondition("the session is closed");
  return &found->second;
}

void Master::Extend(Caller caller,
                    const std::shared_ptr<pb::Request::Extend>& request) {
  const absl::StatusOr<Session*> session = FindSession(request->session());
  if (!session.ok()) return Respond(caller, session.status());
  Offload(
      [graph = (*session)->graph, request] {
        return graph->Extend(std::move(*request->mutable_graph()));
      },
      [this, caller](const absl::Status& status) {
        Respond(caller, status.ok() ? Answer(pb::Reply()) : status);
      });
}

void Master::CloseSession(uint64_t id, const std::function<void()>& then) {
  Requests requests;
  if (auto session = sessions_.extract(id)) {
    for (const auto& [name, worker] : session.mapped().workers) {
      if (worker.used)
        requests.emplace_back(worker.ref.endpoint(), pb::Request())
            .second.mutable_close_session()
            ->set_session(id);
    }
  }
  Release([id](uint64_t,
               const Hold& hold) { return id != 0 && hold.session == id; },
          [this, requests, then] { Tell(requests, then); });
}

void Master::ReportStatus(Caller caller, const pb::Request& request) {
  pb::Reply reply;
  pb::ClusterStatus& status = *reply.mutable_status();
  status.set_master_pid(getpid());
  status.set_sessions(std::ssize(sessions_));
  status.set_plans(std::ssize(plans_));
  for (const auto& [name, plan] : published_) status.add_published(name);
  Requests requests;
  for (const Membership::Member& member : membership_.members()) {
    pb::WorkerStatus& worker = *status.add_worker();
    *worker.mutable_ref() = member.ref;
    worker.set_pid(member.pid);
    worker.set_lost(!member.loss.ok());
    if (!request.get_status().skip_workers())
      requests.emplace_back(member.ref.endpoint(), request);
  }
  const auto merge = [this, caller,
                      reply](const std::vector<Answer>& answers) mutable {
    for (int i = 0; i < std::ssize(answers); ++i) {
      pb::WorkerStatus& worker = *reply.mutable_status()->mutable_worker(i);
      if (answers[i].ok() && answers[i]->status().worker_size() == 1)
        worker.MergeFrom(answers[i]->status().worker(0));
      worker.set_silent(absl::IsDeadlineExceeded(answers[i].status()));
    }
    Respond(caller, reply);
  };
  AskAll(requests, merge, kStatusTimeout);
}

void Master::ShutDown(Caller caller, const pb::Request& request) {
  const auto tell = [this, caller, request](bool /*is_prepared*/) {
    TellWorkers(request, [this, caller](const absl::Status&) {
      Respond(caller, pb::Reply());
      if (options_.on_shut_down) options_.on_shut_down();
    });
  };
  if (!options_.before_shut_down) return tell(true);
  Offload(
      [this] {
        options_.before_shut_down();
        return true;
      },
      tell);
}

void Master::TellWorkers(const pb::Request& request,
                         const std::function<void(absl::Status)>& then) {
  Requests requests;
  std::vector<std::string> devices;
  for (const Membership::Member& member : membership_.members()) {
    if (!member.loss.ok()) continue;
    requests.emplace_back(member.ref.endpoint(), request);
    devices.push_back(member.ref.device());
  }
  AskAll(requests, [then, devices](const std::vector<Answer>& answers) {
    absl::Status status;
    for (size_t i = 0; i < answers.size(); ++i)
      status.Update(Annotate(answers[i].status(), "worker " + devices[i]));
    then(status);
  });
}

}  // namespace troupe
