// From a user's choice of device to the devices of a process's workers.
#ifndef TROUPE_CLUSTER_LAUNCH_DEVICE_SOURCE_H_
#define TROUPE_CLUSTER_LAUNCH_DEVICE_SOURCE_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/device/device.h"

namespace troupe {

class PluginClient;

// Checks a choice, which is "cpu", "gpu", "pjrt:PATH", or empty for none. The
// result has an absolute path, and a relative one starts from `folder`. The
// file is not looked at, since it may be on another machine.
absl::StatusOr<std::string> ParseDeviceChoice(absl::string_view text,
                                              const std::string& folder = ".");

// Which of the visible GPUs a process takes, if it is number `local_rank` of
// those on its machine. `visible` is CUDA_VISIBLE_DEVICES, or null, in which
// case their number is not known and the answer may be past the last.
int GpuOfRank(int local_rank, const char* visible);

// How many workers it takes to use all of a plug-in's devices.
int WorkersForPlugin(absl::string_view platform, int device_count);

// Makes the devices of a process's workers, which share one client of their
// plug-in. So do its copies. Thread-safe.
class DeviceSource {
 public:
  // Of CPUs.
  DeviceSource() = default;

  // Loads the plug-in, if `choice` needs one. A process that is to have one
  // worker, beside others of its like, gives its `local_rank` among them, and
  // then leaves their GPUs alone. An error says what to do about it.
  static absl::StatusOr<DeviceSource> Open(
      absl::string_view choice, std::optional<int> local_rank = std::nullopt);

  // Of a source that was opened without a rank: how many workers the machine
  // has if nobody says.
  int usual_workers() const;

  const std::string& plugin() const { return plugin_; }  // Empty for CPUs.
  bool is_gpu() const { return is_gpu_; }

  // For the machine's worker of that number. Past the last device, they wrap
  // round. `kernels` must outlive the device.
  std::shared_ptr<DeviceInterface> Make(int number,
                                        const KernelRegistry& kernels,
                                        const DeviceOptions& options) const;

 private:
  std::string plugin_;
  bool is_gpu_ = false;
  std::shared_ptr<PluginClient> client_;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_LAUNCH_DEVICE_SOURCE_H_
