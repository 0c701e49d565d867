#include "client/cli/cluster_commands.h"

#include <algorithm>
#include <iostream>
#include <memory>

#include "absl/strings/str_join.h"
#include "actors/network/network_address.h"
#include "client/cli/job_reports.h"
#include "client/cli/output.h"
#include "cluster/launch/child_process.h"
#include "cluster/launch/cluster_name.h"
#include "runtime/core/byte_count.h"
#include "runtime/core/status.h"
#include "troupe/jobs.h"

namespace troupe {
namespace {

constexpr std::chrono::seconds kTimeToExit{2};

Json::Value StatusJson(const ClusterStatus& status) {
  Json::Value json;
  json["sessions"] = status.sessions;
  json["plans"] = status.plans;
  json["master_pid"] = status.master_pid;
  json["published"] = ToJson(status.published);
  json["published_lost"] = ToJson(status.published_lost);
  Json::Value& workers = json["workers"] = Json::arrayValue;
  for (const WorkerStatus& worker : status.workers) {
    Json::Value& entry = workers.append({});
    entry["device"] = worker.device;
    entry["pid"] = worker.pid;
    entry["state"] = worker.state;
    entry["kind"] = worker.kind;
    entry["is_accelerator"] = worker.is_accelerator;
    entry["memory_bytes"] = worker.memory_bytes;
    entry["plans"] = worker.plans;
    entry["bytes_in_use"] = worker.bytes_in_use;
    entry["in_process_bytes_sent"] = worker.in_process_bytes_sent;
    entry["actor_bytes_sent"] = worker.actor_bytes_sent;
    entry["mpi_bytes_sent"] = worker.mpi_bytes_sent;
    entry["bytes_to_device"] = worker.bytes_to_device;
    entry["bytes_from_device"] = worker.bytes_from_device;
    entry["waiting"] = ToJson(worker.waiting);
  }
  return json;
}

absl::StatusOr<std::vector<JobInfo>> UnfinishedJobs(const CommonFlags& flags) {
  if (ClusterName::Parse(flags.cluster.cluster)->kind !=
      ClusterName::Kind::kStanding)
    return std::vector<JobInfo>();
  TROUPE_ASSIGN_OR_RETURN(const Jobs jobs, Jobs::Connect(flags.cluster));
  TROUPE_ASSIGN_OR_RETURN(std::vector<JobInfo> listed, jobs.List());
  std::erase_if(listed, [](const JobInfo& job) { return job.finished(); });
  return listed;
}

absl::Status ShowStatus(const CommonFlags& flags) {
  TROUPE_ASSIGN_OR_RETURN(const Cluster cluster,
                          Cluster::Connect(flags.cluster));
  if (!cluster.is_client()) return cluster.Serve();
  TROUPE_ASSIGN_OR_RETURN(const ClusterStatus status, cluster.GetStatus());
  TROUPE_ASSIGN_OR_RETURN(const std::vector<JobInfo> jobs,
                          UnfinishedJobs(flags));
  if (!flags.NamesCluster()) {
    std::cerr << "troupe: no cluster is named, so this is the command's own "
                 "worker; give --cluster the address that 'troupe up' "
                 "printed, or set TROUPE_CLUSTER\n";
  }
  if (flags.json) {
    Json::Value json = StatusJson(status);
    json["jobs"] = ToJson(jobs);
    PrintJson(json);
    return absl::OkStatus();
  }
  std::vector<std::vector<std::string>> rows = {
      {"DEVICE", "PID", "STATE", "PLANS", "IN USE", "SENT BY ACTORS",
       "SENT BY MPI", "KIND", "MEMORY"}};
  const bool has_accelerators =
      std::ranges::any_of(status.workers, &WorkerStatus::is_accelerator);
  if (has_accelerators)
    rows[0].insert(rows[0].end(), {"TO DEVICE", "FROM DEVICE"});
  for (const WorkerStatus& worker : status.workers) {
    rows.push_back({worker.device, absl::StrCat(worker.pid), worker.state,
                    absl::StrCat(worker.plans), ByteCount(worker.bytes_in_use),
                    ByteCount(worker.actor_bytes_sent),
                    ByteCount(worker.mpi_bytes_sent), worker.kind,
                    ByteCount(worker.memory_bytes)});
    if (has_accelerators)
      rows.back().insert(rows.back().end(),
                         {ByteCount(worker.bytes_to_device),
                          ByteCount(worker.bytes_from_device)});
  }
  PrintTable(rows);
  if (!jobs.empty()) {
    std::cout << "\n";
    PrintJobs(jobs);
  }
  std::cout << "\n"
            << CountText(status.sessions, "session") << ", "
            << CountText(status.plans, "plan") << "\n";
  std::vector<std::string> usable = status.published;
  std::erase_if(usable, [&](const std::string& name) {
    return std::ranges::count(status.published_lost, name) > 0;
  });
  if (!usable.empty())
    std::cout << "published: " << absl::StrJoin(usable, ", ") << "\n";
  if (!status.published_lost.empty()) {
    std::cout << "lost with a worker, and to be published again: "
              << absl::StrJoin(status.published_lost, ", ") << "\n";
  }
  for (const WorkerStatus& worker : status.workers) {
    for (const std::string& wait : worker.waiting)
      std::cout << worker.device << ": " << wait << "\n";
  }
  return absl::OkStatus();
}

bool IsOnThisMachine(const CommonFlags& flags) {
  const absl::StatusOr<NetworkAddress> address = NetworkAddress::Parse(
      ClusterName::Parse(flags.cluster.cluster)->location);
  return address->IsLoopback() || address->IsWildcard();
}

absl::Status ShutDown(const CommonFlags& flags) {
  TROUPE_ASSIGN_OR_RETURN(const Cluster cluster, ConnectToStanding(flags));
  TROUPE_ASSIGN_OR_RETURN(const ClusterStatus status, cluster.GetStatus());
  TROUPE_RETURN_IF_ERROR(cluster.ShutDown());
  // A process closes its connections a moment before it ends.
  if (IsOnThisMachine(flags)) {
    const Clock::time_point deadline = Clock::now() + kTimeToExit;
    AwaitEnd(status.master_pid, deadline);
    for (const WorkerStatus& worker : status.workers) {
      if (worker.state == "READY") AwaitEnd(worker.pid, deadline);
    }
  }
  return ReportDone(flags);
}

absl::Status Unpublish(const CommonFlags& flags, const std::string& name) {
  TROUPE_ASSIGN_OR_RETURN(const Cluster cluster, ConnectToStanding(flags));
  TROUPE_RETURN_IF_ERROR(cluster.Unpublish(name));
  return ReportDone(flags);
}

}  // namespace

absl::StatusOr<Cluster> ConnectToStanding(const CommonFlags& flags) {
  TROUPE_ASSIGN_OR_RETURN(const ClusterName name,
                          ClusterName::Parse(flags.cluster.cluster));
  if (name.kind == ClusterName::Kind::kStanding)
    return Cluster::Connect(flags.cluster);
  return InvalidArgument(
      "this command needs a standing cluster: give --cluster "
      "troupe://HOST:PORT, or set TROUPE_CLUSTER");
}

absl::Status ReportDone(const CommonFlags& flags) {
  if (flags.json) PrintJson(Json::objectValue);
  return absl::OkStatus();
}

void AddClusterCommands(CommandLine& command_line) {
  command_line
      .Add("status", "Show a cluster's workers, sessions, plans and jobs",
           "troupe status --cluster troupe://127.0.0.1:7400", ShowStatus)
      .Device();
  command_line.Add("down", "Stop a standing cluster's master and workers",
                   "troupe down --cluster troupe://127.0.0.1:7400", ShutDown);
  AddPublishCommand(command_line);
  const auto name = std::make_shared<std::string>();
  command_line
      .Add("unpublish", "Free a published callable's name",
           "troupe unpublish classifier --cluster troupe://127.0.0.1:7400",
           [name](const CommonFlags& flags) { return Unpublish(flags, *name); })
      .Flag("NAME", *name,
            "The callable lives on until its last holder lets go");
}

}  // namespace troupe
