// What a device is. docs/architecture.md has the recipe for adding one.
#ifndef TROUPE_RUNTIME_DEVICE_DEVICE_H_
#define TROUPE_RUNTIME_DEVICE_DEVICE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "runtime/core/status.h"
#include "runtime/core/tensor.h"

namespace troupe {

class CpuDevice;
class Kernel;
class KernelRegistry;
struct KernelSetup;

// What a device says of itself.
struct DeviceFacts {
  std::string kind = "CPU";
  bool is_accelerator = false;
  // What it may hold. Zero: whatever its host's allocator may.
  int64_t memory_bytes = 0;
  // All that has crossed from its host to it, and back.
  int64_t bytes_uploaded = 0;
  int64_t bytes_downloaded = 0;
};

// Where a worker's partitions run. A device owns memory, compiles nodes into
// kernels, and copies tensors to and from the host. The executor, the
// transports and the checkpoints ask nothing else of it.
//
// Its kernels take tensors wherever they live, and may give them in the
// device's memory. Whoever else needs a tensor's elements calls ToHost. A
// device outlives its kernels and its tensors, and any thread may call it.
class DeviceInterface {
 public:
  virtual ~DeviceInterface() = default;

  // The CPU beside the device. Tensors from other processes arrive in its
  // memory, and it runs the ops that the device cannot.
  virtual CpuDevice& host() = 0;

  // Of the device's memory and the host's together.
  virtual int64_t bytes_in_use() const = 0;

  virtual DeviceFacts Describe() const { return {}; }

  // Makes the kernel of one node of a partition.
  virtual absl::StatusOr<std::unique_ptr<Kernel>> Compile(
      KernelSetup& setup) = 0;

  // Both take only plain types, and copy only the elements that a view shows.
  virtual absl::StatusOr<Tensor> CopyFromHost(const Tensor& tensor) = 0;
  virtual absl::StatusOr<Tensor> CopyToHost(const Tensor& tensor) = 0;
};

struct DeviceOptions {
  int threads = 1;
  int64_t memory_limit = 0;  // Zero: `memory_share`.
  // Its part of the host's memory. Zero: all that the process may use.
  int64_t memory_share = 0;
};

// Makes a worker's device. The host's kernels outlive it.
using DeviceFactory =
    std::function<absl::StatusOr<std::shared_ptr<DeviceInterface>>(
        const KernelRegistry&, const DeviceOptions&)>;

// The base of a buffer that the host cannot read.
struct DeviceBuffer : Buffer {
  explicit DeviceBuffer(DeviceInterface& owner) : device(&owner) {
    is_on_device = true;
  }

  DeviceInterface* device;
};

// Replaces a tensor that lives on a device with a copy on the host.
inline absl::Status ToHost(Tensor& tensor) {
  if (!tensor.IsOnDevice()) [[likely]]
    return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(
      tensor,
      static_cast<DeviceBuffer*>(tensor.buffer())->device->CopyToHost(tensor));
  return absl::OkStatus();
}

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DEVICE_DEVICE_H_
