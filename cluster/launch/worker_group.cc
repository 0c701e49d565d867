#include "cluster/launch/worker_group.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "actors/worker/worker.h"

namespace troupe {
namespace {

pb::DeviceDescription DescriptionOf(DeviceInterface& device,
                                    const DeviceSource& source) {
  const DeviceFacts facts = device.Describe();
  pb::DeviceDescription description;
  description.set_kind(facts.kind);
  description.set_is_accelerator(facts.is_accelerator);
  description.set_is_gpu(source.is_gpu());
  description.set_plugin(source.plugin());
  description.set_memory_bytes(facts.memory_bytes > 0
                                   ? facts.memory_bytes
                                   : device.host().allocator().limit());
  return description;
}

}  // namespace

absl::Status OpenDevicesOfRank(const MpiRanks& ranks, const std::string& choice,
                               WorkerGroup& group) {
  const std::string first = ranks.Broadcast(0, choice);
  const int local_rank = ranks.local_rank();
  const absl::StatusOr<DeviceSource> source = DeviceSource::Open(
      choice.empty() ? first : choice,
      group.devices == 1 ? std::optional(local_rank) : std::nullopt);
  TROUPE_RETURN_IF_ERROR(ranks.FirstFailure(source.status()));
  group.cores = ranks.share().cores;
  group.memory_bytes = ranks.share().memory_bytes;
  group.source = *source;
  group.first_number = local_rank * group.devices;
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> StartWorkers(
    Host& host, Address<MasterProtocol> master, const WorkerGroup& group,
    const ClusterOptions& options) {
  if (group.devices < 1 || options.threads < 0)
    return InvalidArgument("a worker needs at least one device and one thread");
  const DeviceOptions device = {options.threads > 0
                                    ? options.threads
                                    : std::max(group.cores / group.devices, 1),
                                options.memory_limit, group.memory_bytes};
  Worker::Options settings = {.ops = OpsOf(options),
                              .allowed_folders = group.allowed_folders};
  if (group.dismissal != nullptr) {
    settings.on_dismissed = [dismissal =
                                 group.dismissal](const absl::Status& reason) {
      dismissal->Give(reason);
    };
  }
  pb::JoinRequest join;
  join.set_job(group.job);
  if (group.task) join.set_task(*group.task);
  join.set_address(group.address);
  join.set_pid(getpid());
  Worker* last = nullptr;
  for (int index = 0; index < group.devices; ++index) {
    if (options.device_factory) {
      TROUPE_ASSIGN_OR_RETURN(
          settings.device,
          options.device_factory(settings.ops->kernels(), device));
    } else {
      settings.device = group.source.Make(group.first_number + index,
                                          settings.ops->kernels(), device);
    }
    join.set_limits_memory(settings.device->host().allocator().has_own_limit());
    *join.add_description() = DescriptionOf(*settings.device, group.source);
    last = &host.Spawn<Worker>(settings);
    join.add_worker(last->endpoint());
  }
  TROUPE_ASSIGN_OR_RETURN(const pb::JoinReply reply, last->Join(master, join));
  return std::vector<std::string>(reply.device().begin(), reply.device().end());
}

absl::StatusOr<Log> OpenLog(const ClusterOptions& options,
                            absl::string_view usual_level) {
  const absl::string_view preset =
      absl::NullSafeStringView(std::getenv("TROUPE_LOG_LEVEL"));
  absl::StatusOr<Log> log =
      Log::Open(!options.log_level.empty() ? options.log_level
                : !preset.empty()          ? preset
                                           : usual_level);
  if (log.ok()) return log;
  return Annotate(log.status(),
                  options.log_level.empty() ? "TROUPE_LOG_LEVEL" : "log_level");
}

absl::StatusOr<Host::Options> HostOptions(const ClusterOptions& options,
                                          bool with_network, int devices,
                                          absl::string_view usual_log_level) {
  TROUPE_ASSIGN_OR_RETURN(const Log log, OpenLog(options, usual_log_level));
  return Host::Options{.with_network = with_network,
                       .devices = devices,
                       .failure_timeout = options.failure_timeout,
                       .transfer_limits = options.transfer_limits,
                       .log = log};
}

std::shared_ptr<const CustomOps> OpsOf(const ClusterOptions& options) {
  return options.custom_ops != nullptr ? options.custom_ops
                                       : std::make_shared<CustomOps>();
}

absl::StatusOr<std::vector<std::string>> ResolveFolders(
    std::vector<std::string> folders) {
  if (folders.empty()) folders = {"."};
  for (std::string& folder : folders) {
    std::error_code error;
    const std::filesystem::path path =
        std::filesystem::canonical(folder, error);
    if (error || !std::filesystem::is_directory(path, error))
      return InvalidArgument("--allow-path: '", folder, "' is not a folder");
    folder = path.string();
  }
  return folders;
}

absl::Status CheckProcessor() {
#if defined(TROUPE_ARCH) && defined(__x86_64__) && !defined(__clang__)
  if (!__builtin_cpu_supports(TROUPE_ARCH)) {
    return Unimplemented(
        "this Troupe was built for " TROUPE_ARCH
        " processors, and this one is older; build it with -DTROUPE_ARCH=");
  }
#endif
  return absl::OkStatus();
}

}  // namespace troupe
