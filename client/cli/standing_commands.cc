// The commands that run a standing cluster's processes.

#include <malloc.h>

#include <json/reader.h>

#include <algorithm>
#include <csignal>
#include <functional>
#include <iostream>
#include <memory>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "actors/master/membership.h"
#include "actors/network/network_address.h"
#include "client/cli/command.h"
#include "client/cli/interruption.h"
#include "client/cli/output.h"
#include "client/cli/program.h"
#include "cluster/launch/child_process.h"
#include "cluster/standing/standing.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

constexpr std::chrono::minutes kTimeToCountDevices{2};

// What `up` passes on to its workers.
struct WorkerFlags {
  int64_t memory_limit = 0;
  int64_t chunk_bytes = 0;
};

template <typename Options>
struct Flags {
  Options options;
  WorkerFlags worker;
  std::optional<std::string> http;  // Only for a master.
};

void AddProcessFlags(Command& command, ProcessOptions& options,
                     const std::string& default_listen) {
  command
      .Flag("--listen", options.listen,
            "HOST:PORT, where port 0 is any free one; by default " +
                default_listen)
      .Flag("--allow-path", options.allowed_folders,
            "A folder whose files graphs and jobs may touch; by default the "
            "working folder");
}

void AddMasterFlags(Command& command, MasterProcessOptions& options,
                    std::optional<std::string>& http) {
  AddProcessFlags(command, options, "127.0.0.1:7400");
  command
      .Flag("--state", options.state_folder,
            "The folder in which the master keeps its jobs; without one "
            "they end with it")
      .Flag("--http", http,
            "Serve the dashboard and /metrics at this HOST:PORT, and print the "
            "link");
}

void AddWorkerFlags(Command& command, WorkerFlags& flags) {
  command.Device()
      .Size("--memory-limit", flags.memory_limit,
            "Bytes of tensors for each device, such as 4GiB; by default its "
            "share of the memory")
      .Size("--chunk-bytes", flags.chunk_bytes,
            "Send larger tensors in chunks of this size; by default each "
            "transport has its own");
}

void Complete(const CommonFlags& common, const WorkerFlags& flags,
              ProcessOptions& options) {
  // Whoever reads the log may go away, and the cluster must not go with them.
  std::signal(SIGPIPE, SIG_IGN);
  options.common = common.cluster;
  options.common.memory_limit = flags.memory_limit;
  if (flags.chunk_bytes == 0) return;
  TransferLimits& limits = options.common.transfer_limits;
  limits.actor_chunk_bytes = limits.mpi_chunk_bytes = flags.chunk_bytes;
  limits.inline_bytes = std::min(limits.inline_bytes, flags.chunk_bytes);
}

// The address of a master that listens everywhere has the machine's name, which
// the machine itself need not be able to look up.
std::string OwnWayTo(const std::string& address, const std::string& listen) {
  absl::StatusOr<NetworkAddress> own = NetworkAddress::Parse(listen);
  if (!own.ok() || !own->IsWildcard()) return address;
  own->host = own->host == "::" ? "::1" : "127.0.0.1";
  own->port =
      NetworkAddress::Parse(absl::StripPrefix(address, "troupe://"))->port;
  return "troupe://" + own->ToString();
}

// Calls `run`, which runs a master with the flags' options, with the dashboard
// beside it if there is to be one.
template <typename Options>
absl::Status RunWithDashboard(
    const CliProgram& program, const CommonFlags& common, Flags<Options>& flags,
    const std::function<absl::Status(CancellationToken& stop)>& run) {
  const Servers* servers = nullptr;
  if (flags.http) {
    TROUPE_ASSIGN_OR_RETURN(servers, program.NeedServers());
  }
  // Each of a master's threads would otherwise get a heap of its own, and keep
  // the room of the largest graph that it has ever handled.
  constexpr int kHeaps = 2;
  mallopt(M_ARENA_MAX, kHeaps);
  Complete(common, flags.worker, flags.options);
  Interruption interruption;
  std::unique_ptr<Dashboard> dashboard;
  if (flags.http) {
    auto opened = servers->open_dashboard(*flags.http, flags.options.common);
    TROUPE_RETURN_IF_ERROR(Annotate(opened.status(), "--http"));
    dashboard = *std::move(opened);
  }
  flags.options.on_ready = [&](const std::string& address) {
    Json::Value json;
    json["address"] = address;
    std::string lines = address + "\n";
    if (dashboard != nullptr) {
      const std::string link =
          dashboard->Start(OwnWayTo(address, flags.options.listen), address);
      json["dashboard"] = link;
      lines += link + "\n";
    }
    if (common.json) return PrintJson(json);
    std::cout << lines << std::flush;
  };
  return run(interruption.token());
}

std::vector<std::string> WorkerCommand(const std::string& program,
                                       const UpOptions& options,
                                       const WorkerFlags& flags) {
  const ClusterOptions& common = options.common;
  std::vector<std::string> command = {
      program,
      "worker",
      absl::StrCat("--threads=", common.threads),
      absl::StrCat(
          "--failure-timeout=",
          std::chrono::duration<double>(common.failure_timeout).count()),
      absl::StrCat("--memory-limit=", flags.memory_limit),
      absl::StrCat("--chunk-bytes=", flags.chunk_bytes)};
  if (!common.log_level.empty())
    command.push_back("--log-level=" + common.log_level);
  if (!common.device.empty()) command.push_back("--device=" + common.device);
  if (common.insecure) command.emplace_back("--insecure");
  for (const std::string& folder : options.allowed_folders)
    command.push_back("--allow-path=" + folder);
  return command;
}

// As many as "local://" has. Another process finds that out, since one that has
// opened a GPU keeps some of its memory to the end.
absl::StatusOr<int> UsualWorkers(const std::string& program,
                                 const std::string& device) {
  if (device.empty() || device == kCpuChoice) return 1;
  TROUPE_ASSIGN_OR_RETURN(
      const CommandOutput output,
      RunCommand({program, "status", "--json", "--cluster=local://",
                  "--device=" + device},
                 Clock::now() + kTimeToCountDevices));
  Json::Value status;
  if (output.succeeded && Json::Reader().parse(output.text, status))
    return static_cast<int>(status["workers"].size());
  return FailedPrecondition("cannot count this machine's devices:\n",
                            absl::StripAsciiWhitespace(output.errors));
}

absl::Status Up(const CliProgram& program, Flags<UpOptions>& flags,
                std::optional<int> workers, CancellationToken& stop) {
  UpOptions& options = flags.options;
  TROUPE_ASSIGN_OR_RETURN(const std::string path, program.PlainPath());
  TROUPE_ASSIGN_OR_RETURN(options.workers,
                          workers ? absl::StatusOr<int>(*workers)
                                  : UsualWorkers(path, options.common.device));
  options.worker_command = WorkerCommand(path, options, flags.worker);
  return RunUp(options, stop);
}

void AddUp(CommandLine& command_line, const CliProgram& program) {
  const auto flags = std::make_shared<Flags<UpOptions>>();
  const auto workers = std::make_shared<std::optional<int>>();
  Command command = command_line.Add(
      "up", "Run a master and worker processes on this machine",
      "troupe up --workers 2",
      [&program, flags, workers](const CommonFlags& common) {
        return RunWithDashboard(program, common, *flags,
                                [&](CancellationToken& stop) {
                                  return Up(program, *flags, *workers, stop);
                                });
      });
  command
      .Flag("--workers", *workers,
            "How many; by default one, or one for each GPU")
      .Flag("--mpi", flags->options.use_mpi,
            "Start them with mpirun, and send tensors between them by MPI");
  AddMasterFlags(command, flags->options, flags->http);
  AddWorkerFlags(command, flags->worker);
}

void AddMaster(CommandLine& command_line, const CliProgram& program) {
  const auto flags = std::make_shared<Flags<MasterProcessOptions>>();
  Command command = command_line.Add(
      "master", "Run a master, for workers to join",
      "troupe master --listen 10.0.0.1:7400",
      [&program, flags](const CommonFlags& common) {
        return RunWithDashboard(program, common, *flags,
                                [&](CancellationToken& stop) {
                                  return RunMaster(flags->options, stop);
                                });
      });
  AddMasterFlags(command, flags->options, flags->http);
}

void AddWorker(CommandLine& command_line) {
  const auto flags = std::make_shared<Flags<WorkerProcessOptions>>();
  WorkerProcessOptions& options = flags->options;
  Command command = command_line.Add(
      "worker", "Run a worker for a master",
      "troupe worker --join troupe://10.0.0.1:7400",
      [flags](const CommonFlags& common) {
        if (flags->options.master.empty())
          return InvalidArgument(
              "a worker needs its master's address: --join troupe://HOST:PORT");
        Complete(common, flags->worker, flags->options);
        return RunWorker(flags->options, Interruption().token());
      });
  command.Flag("--join", options.master, "The master's address")
      .Flag("--devices", options.devices,
            "How many devices it holds; by default one, or one for each GPU")
      .Flag("--local-rank", options.local_rank,
            "Its number among this machine's worker processes, if each is to "
            "take a GPU of its own")
      .Flag("--local-ranks", options.local_ranks,
            "How many worker processes share this machine's cores and memory; "
            "by default one")
      .Flag("--job", options.job,
            "The job in its devices' names; by default worker")
      .Flag("--task", options.task,
            "The task in their names; by default the first that is free")
      .Flag("--mpi", options.use_mpi,
            "It is one of the ranks that mpirun or srun started, and reaches "
            "the others by MPI");
  AddProcessFlags(command, options,
                  "any port of the interface that reaches the master");
  AddWorkerFlags(command, flags->worker);
}

}  // namespace

void AddStandingCommands(CommandLine& command_line, const CliProgram& program) {
  AddUp(command_line, program);
  AddMaster(command_line, program);
  AddWorker(command_line);
}

}  // namespace troupe
