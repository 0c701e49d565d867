#include <algorithm>

#include "client/cli/command.h"
#include "client/cli/doctor/finding.h"
#include "client/cli/output.h"
#include "client/cli/program.h"
#include "cluster/launch/cluster_name.h"
#include "cluster/launch/worker_group.h"
#include "runtime/core/status.h"
#include "runtime/device/machine.h"

namespace troupe {
namespace {

void PrintFindings(const Findings& findings, bool as_json) {
  if (as_json) {
    Json::Value json;
    json["cores"] = AvailableCores();
    json["memory_bytes"] = AvailableMemory();
    for (const Finding& finding : findings) {
      Json::Value& entry = json["findings"].append({});
      entry["topic"] = finding.topic;
      entry["seen"] = finding.seen;
      entry["advice"] = finding.advice;
      entry["is_problem"] = finding.is_problem;
    }
    return PrintJson(json);
  }
  std::vector<std::vector<std::string>> rows;
  for (const Finding& finding : findings) {
    rows.push_back({finding.topic,
                    (finding.is_problem ? "PROBLEM: " : "") + finding.seen});
    if (!finding.advice.empty()) rows.push_back({"", "-> " + finding.advice});
  }
  PrintTable(rows);
}

absl::Status RunDoctor(const CliProgram& program, const CommonFlags& flags) {
  TROUPE_ASSIGN_OR_RETURN(const ClusterName name,
                          ClusterName::Parse(flags.cluster.cluster));
  TROUPE_ASSIGN_OR_RETURN(const std::string path, program.PlainPath());
  const bool is_slurm = name.kind == ClusterName::Kind::kSlurm;
  const bool tries_named = flags.NamesCluster() && !is_slurm;
  Findings trials;
  if (tries_named && !TryCluster(flags.cluster, "the cluster", trials))
    return absl::OkStatus();

  Findings findings;
  ExamineMachine(flags.cluster, findings);
  const bool has_mpi = ExamineMpi(findings);
  ExamineSlurm(is_slurm, findings);
  if (!tries_named && CheckProcessor().ok()) {
    TryCluster({.cluster = "local://2"}, "one process", trials);
    TryOwnCluster(path, flags.cluster, /*use_mpi=*/false, trials);
    if (has_mpi) TryOwnCluster(path, flags.cluster, /*use_mpi=*/true, trials);
  }
  findings.insert(findings.end(), trials.begin(), trials.end());
  PrintFindings(findings, flags.json);
  const int64_t problems =
      std::ranges::count_if(findings, &Finding::is_problem);
  return problems == 0
             ? absl::OkStatus()
             : FailedPrecondition("found ", CountText(problems, "problem"));
}

}  // namespace

void AddDoctorCommand(CommandLine& command_line, const CliProgram& program) {
  command_line
      .Add("doctor",
           "Show what Troupe sees here, try each transport, and say what to "
           "change",
           "troupe doctor",
           [&program](const CommonFlags& flags) {
             return RunDoctor(program, flags);
           })
      .Device();
}

}  // namespace troupe
