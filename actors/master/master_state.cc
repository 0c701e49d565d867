// What the master knows of a session's state: what there is, and where. Its
// values never come here.

#include <algorithm>
#include <utility>

#include "actors/master/master.h"
#include "partition/state/list_state.h"

namespace troupe {

void Master::On(Caller<pb::StateList> caller, pb::ListStateRequest request) {
  const absl::StatusOr<Session*> session = FindSession(request.session());
  if (!session.ok()) return Respond(caller, session.status());
  Offload([graph = (*session)->graph,
           request = std::move(request)] { return ListState(*graph, request); },
          [this, caller](const auto& list) { Respond(caller, list); });
}

absl::StatusOr<pb::StateLocations> Master::LocateState(
    const pb::LocateStateRequest& request) {
  TROUPE_ASSIGN_OR_RETURN(Session * session, FindSession(request.session()));
  const DeviceSet& devices = session->graph->devices();
  const int64_t each = SplittingOf(session->config).replication.devices_each;
  pb::StateLocations locations;
  for (const std::string& name : request.device()) {
    const std::optional<int> first = devices.IndexOf(name);
    if (!first)
      return InvalidArgument("the session has no device '", name, "'");
    // No plan runs on replicas for which the devices do not suffice.
    const int64_t end =
        request.with_replicas() && *first < each
            ? std::clamp<int64_t>(each * session->config.replicas(), *first + 1,
                                  devices.size())
            : *first + 1;
    pb::StateLocations::Copies& copies = *locations.add_device();
    for (int64_t index = *first; index < end; index += each) {
      SessionWorker& worker =
          session->workers[devices[static_cast<int>(index)].name];
      TROUPE_RETURN_IF_ERROR(BindWorker(worker));
      *copies.add_worker() = worker.ref;
    }
  }
  return locations;
}

absl::StatusOr<pb::StateLocations> Master::LocateStateOfPlan(
    const pb::LocateStateRequest& request) {
  TROUPE_ASSIGN_OR_RETURN(const uint64_t plan, FindPlan(request.handle()));
  const auto& workers = plans_[plan].interface.worker();
  pb::StateLocations locations;
  for (const std::string& name : request.device()) {
    const auto worker = std::find_if(
        workers.begin(), workers.end(),
        [&](const pb::WorkerRef& ref) { return ref.device() == name; });
    if (worker == workers.end())
      return FailedPrecondition("the session is closed");
    *locations.add_device()->add_worker() = *worker;
  }
  return locations;
}

void Master::On(Caller<pb::StateLocations> caller,
                pb::LocateStateRequest request) {
  if (request.handle() != 0 && !sessions_.contains(request.session()))
    return Respond(caller, LocateStateOfPlan(request));
  absl::StatusOr<pb::StateLocations> locations = LocateState(request);
  if (!locations.ok()) return Respond(caller, locations.status());
  pb::OpenSessionRequest open;
  open.set_session(request.session());
  *open.mutable_shared_container() =
      sessions_[request.session()].config.shared_container();
  ToWorkers<pb::OpenSessionRequest> opens;
  for (const pb::StateLocations::Copies& copies : locations->device()) {
    for (const pb::WorkerRef& worker : copies.worker())
      opens.emplace_back(AddressOf(worker), open);
  }
  // The client finds out for itself which worker is lost.
  Tell(opens, [this, caller, opens, id = request.session(),
               locations = std::move(locations)] {
    const absl::Status is_open = FindSession(id).status();
    if (is_open.ok()) return Respond(caller, locations);
    // The session's closing may have overtaken its opening.
    pb::CloseSessionRequest close;
    close.set_session(id);
    ToWorkers<pb::CloseSessionRequest> closes;
    for (const auto& [worker, unused] : opens)
      closes.emplace_back(worker, close);
    Tell(closes, [this, caller, is_open] { Respond(caller, is_open); });
  });
}

}  // namespace troupe
