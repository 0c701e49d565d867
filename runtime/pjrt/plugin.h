// A PJRT plug-in's C interface, as C++ objects. Nothing else in Troupe sees
// that interface's header.
#ifndef TROUPE_RUNTIME_PJRT_PLUGIN_H_
#define TROUPE_RUNTIME_PJRT_PLUGIN_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/core/cancellation.h"
#include "runtime/core/status.h"
#include "runtime/stablehlo/tensor_type.h"

namespace troupe {

// An array in a device's memory, which may still be being computed. Its client
// must outlive it. Thread-safe.
class PluginBuffer {
 public:
  virtual ~PluginBuffer() = default;

  // Waits until it has its elements, or gives the error that came instead.
  virtual absl::Status Await(const StopSignal& stop) = 0;

  // Copies `size` bytes of its `whole_size`, in row-major order.
  virtual absl::Status Read(int64_t offset, int64_t size, int64_t whole_size,
                            char* target) = 0;
};

// A module that is compiled for one device. Its client must outlive it.
// Thread-safe.
class PluginExecutable {
 public:
  virtual ~PluginExecutable() = default;

  // The scratch memory of a run; zero if the plug-in does not say.
  virtual int64_t scratch_bytes() const = 0;

  // Starts a run. An argument that the module aliases to a result is used up,
  // unless `kept` has its index. After an error none is.
  virtual absl::StatusOr<std::vector<std::unique_ptr<PluginBuffer>>> Launch(
      absl::Span<PluginBuffer* const> args, absl::Span<const int64_t> kept) = 0;
};

// The devices that one plug-in drives in this process, which are known by their
// index. Thread-safe.
class PluginClient {
 public:
  struct Options {
    // For a GPU plug-in: the only one of the visible GPUs that it may touch.
    std::optional<int> only_gpu;
  };

  // Loads the plug-in, which then stays loaded, and checks that its interface
  // is one that Troupe can use. An error says what to do about it.
  static absl::StatusOr<std::shared_ptr<PluginClient>> Open(
      const std::string& path, const Options& options);

  virtual ~PluginClient() = default;

  virtual const std::string& platform() const = 0;  // Such as "cpu" or "cuda".
  virtual int device_count() const = 0;             // One or more.
  virtual std::string DeviceKind(int device) const = 0;
  // How much it may allocate; zero if the plug-in does not say.
  virtual int64_t MemoryBytes(int device) const = 0;

  // The elements have been read when it returns, unless it `may_share` them. A
  // device in the host's memory may then hold the tensor and use it in place.
  virtual absl::StatusOr<std::unique_ptr<PluginBuffer>> Upload(
      int device, const Tensor& tensor, bool may_share) = 0;

  // `module` is StableHLO. This may take minutes, and cannot be interrupted.
  virtual absl::StatusOr<std::unique_ptr<PluginExecutable>> Compile(
      int device, const std::string& module) = 0;
};

// The serialized options with which every module is compiled.
std::string CompileOptionsFor(int device_id);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_PJRT_PLUGIN_H_
