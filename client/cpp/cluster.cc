#include "troupe/cluster.h"

#include "actors/client/client.h"
#include "actors/client/plan_handle.h"
#include "cluster/launch/connection.h"

namespace troupe {
namespace {

template <typename Request>
absl::StatusOr<ReplyTo<MasterProtocol, Request>> CallMaster(
    Connection& connection, const Request& request) {
  TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<Client> client,
                          connection.client());
  return client->CallMaster(request);
}

}  // namespace

absl::StatusOr<Cluster> Cluster::Connect(const ClusterOptions& options) {
  TROUPE_ASSIGN_OR_RETURN(std::shared_ptr<Connection> connection,
                          Connection::Open(options));
  return Cluster(std::move(connection));
}

bool Cluster::is_client() const { return connection_->client().ok(); }

absl::Status Cluster::Serve() const { return connection_->Serve(); }

absl::StatusOr<ClusterStatus> Cluster::GetStatus() const {
  TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<Client> client,
                          connection_->client());
  return client->GetStatus();
}

absl::Status Cluster::Reset(const std::vector<std::string>& containers) const {
  pb::ResetRequest request;
  request.mutable_container()->Add(containers.begin(), containers.end());
  return CallMaster(*connection_, request).status();
}

absl::StatusOr<Callable> Cluster::Attach(const std::string& name) const {
  pb::AttachRequest request;
  request.set_device(connection_->device());
  request.set_name(name);
  TROUPE_ASSIGN_OR_RETURN(const pb::PlanHold reply,
                          CallMaster(*connection_, request));
  TROUPE_ASSIGN_OR_RETURN(std::shared_ptr<PlanHandle> plan,
                          PlanHandle::Open(*connection_->client(), reply));
  return Callable(std::move(plan));
}

absl::Status Cluster::Unpublish(const std::string& name) const {
  pb::UnpublishRequest request;
  request.set_name(name);
  return CallMaster(*connection_, request).status();
}

absl::Status Cluster::ShutDown() const {
  TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<Client> client,
                          connection_->client());
  return client->ShutDownCluster();
}

}  // namespace troupe
