#include "cluster/launch/device_source.h"

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "actors/master/membership.h"
#include "runtime/io/user_path.h"
#include "runtime/pjrt/find_plugin.h"
#include "runtime/pjrt/pjrt_device.h"

namespace troupe {

absl::StatusOr<std::string> ParseDeviceChoice(absl::string_view text,
                                              const std::string& folder) {
  absl::string_view rest = absl::StripAsciiWhitespace(text);
  if (rest.empty() || rest == kCpuChoice || rest == kGpuChoice)
    return std::string(rest);
  if (!absl::ConsumePrefix(&rest, kPluginChoice) || rest.empty())
    return InvalidArgument("'", text,
                           "' is not a device; use cpu, gpu or pjrt:PLUGIN.so");
  TROUPE_ASSIGN_OR_RETURN(const std::string path,
                          AbsoluteUserPath(rest, folder));
  return kPluginChoice + path;
}

int GpuOfRank(int local_rank, const char* visible) {
  if (visible == nullptr) return local_rank;
  // CUDA takes numbers and UUIDs, up to the first entry that is neither.
  int count = 0;
  for (absl::string_view entry : absl::StrSplit(visible, ',')) {
    entry = absl::StripAsciiWhitespace(entry);
    if (entry.empty() ||
        !(absl::ascii_isdigit(entry[0]) || absl::StartsWith(entry, "GPU-") ||
          absl::StartsWith(entry, "MIG-")))
      break;
    ++count;
  }
  return count > 0 ? local_rank % count : 0;
}

int WorkersForPlugin(absl::string_view platform, int device_count) {
  // The CPU plug-in's devices are all the same processor.
  return platform == "cpu" ? 1 : device_count;
}

absl::StatusOr<DeviceSource> DeviceSource::Open(absl::string_view choice,
                                                std::optional<int> local_rank) {
  TROUPE_ASSIGN_OR_RETURN(const std::string parsed, ParseDeviceChoice(choice));
  DeviceSource source;
  if (parsed.empty() || parsed == kCpuChoice) return source;
  if (parsed == kGpuChoice) {
    TROUPE_ASSIGN_OR_RETURN(source.plugin_, FindGpuPlugin());
  } else {
    source.plugin_ = std::string(absl::StripPrefix(parsed, kPluginChoice));
  }
  PluginClient::Options options;
  if (local_rank)
    options.only_gpu =
        GpuOfRank(*local_rank, std::getenv("CUDA_VISIBLE_DEVICES"));
  absl::StatusOr<std::shared_ptr<PluginClient>> client =
      PluginClient::Open(source.plugin_, options);
  // There may be more ranks than GPUs, and only the plug-in can count those.
  if (!client.ok() && options.only_gpu > 0)
    client = PluginClient::Open(source.plugin_, {});
  TROUPE_ASSIGN_OR_RETURN(source.client_, std::move(client));
  source.is_gpu_ = parsed == kGpuChoice || source.client_->platform() == "cuda";
  return source;
}

int DeviceSource::usual_workers() const {
  return client_ == nullptr
             ? 1
             : WorkersForPlugin(client_->platform(), client_->device_count());
}

std::shared_ptr<DeviceInterface> DeviceSource::Make(
    int number, const KernelRegistry& kernels,
    const DeviceOptions& options) const {
  if (client_ == nullptr) return std::make_shared<CpuDevice>(kernels, options);
  return std::make_shared<PjrtDevice>(client_, number % client_->device_count(),
                                      kernels, options);
}

}  // namespace troupe
