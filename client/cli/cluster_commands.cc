#include <iostream>

#include "client/cli/command.h"
#include "client/cluster.h"
#include "cluster/cluster_name.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

Json::Value ToJson(const ClusterStatus& status) {
  Json::Value json;
  json["sessions"] = status.sessions;
  json["plans"] = status.plans;
  Json::Value& workers = json["workers"] = Json::arrayValue;
  for (const WorkerStatus& worker : status.workers) {
    Json::Value& entry = workers.append({});
    entry["device"] = worker.device;
    entry["pid"] = worker.pid;
    entry["state"] = worker.state;
    entry["plans"] = worker.plans;
    entry["bytes_in_use"] = worker.bytes_in_use;
    entry["in_process_bytes_sent"] = worker.in_process_bytes_sent;
    entry["actor_bytes_sent"] = worker.actor_bytes_sent;
    entry["mpi_bytes_sent"] = worker.mpi_bytes_sent;
  }
  return json;
}

absl::StatusOr<Cluster> ConnectToStanding(const CommonFlags& flags) {
  TROUPE_ASSIGN_OR_RETURN(const ClusterName name,
                          ClusterName::Parse(flags.cluster.cluster));
  if (name.kind == ClusterName::Kind::kStanding)
    return Cluster::Connect(flags.cluster);
  return InvalidArgument(
      "this command needs a standing cluster: give --cluster "
      "troupe://HOST:PORT, or set TROUPE_CLUSTER");
}

absl::Status ShowStatus(const CommonFlags& flags) {
  TROUPE_ASSIGN_OR_RETURN(const Cluster cluster,
                          Cluster::Connect(flags.cluster));
  if (!cluster.is_client()) return cluster.Serve();
  TROUPE_ASSIGN_OR_RETURN(const ClusterStatus status, cluster.GetStatus());
  if (flags.json) {
    PrintJson(ToJson(status));
    return absl::OkStatus();
  }
  std::vector<std::vector<std::string>> rows = {
      {"DEVICE", "PID", "STATE", "PLANS", "IN USE", "SENT BY ACTORS",
       "SENT BY MPI"}};
  for (const WorkerStatus& worker : status.workers) {
    rows.push_back({worker.device, absl::StrCat(worker.pid), worker.state,
                    absl::StrCat(worker.plans), ByteCount(worker.bytes_in_use),
                    ByteCount(worker.actor_bytes_sent),
                    ByteCount(worker.mpi_bytes_sent)});
  }
  PrintTable(rows);
  std::cout << status.sessions << " sessions, " << status.plans << " plans\n";
  return absl::OkStatus();
}

absl::Status ShutDown(const CommonFlags& flags) {
  TROUPE_ASSIGN_OR_RETURN(const Cluster cluster, ConnectToStanding(flags));
  TROUPE_RETURN_IF_ERROR(cluster.ShutDown());
  if (flags.json) PrintJson(Json::objectValue);
  return absl::OkStatus();
}

}  // namespace

void AddClusterCommands(CommandLine& command_line) {
  command_line.Add("status", "Show a cluster's workers, sessions and plans",
                   "troupe status --cluster troupe://127.0.0.1:7400",
                   ShowStatus);
  command_line.Add("down", "Stop a standing cluster's master and workers",
                   "troupe down --cluster troupe://127.0.0.1:7400", ShutDown);
}

}  // namespace troupe
