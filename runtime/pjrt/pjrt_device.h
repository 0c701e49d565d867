#ifndef TROUPE_RUNTIME_PJRT_PJRT_DEVICE_H_
#define TROUPE_RUNTIME_PJRT_PJRT_DEVICE_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/device/cpu_device.h"
#include "runtime/pjrt/compiler.h"
#include "runtime/pjrt/plugin.h"

namespace troupe {

// An accelerator that a PJRT plug-in drives. It runs compiled modules, which
// the executor makes of groups of ops. A single node that it is asked to
// compile runs on its host. Thread-safe.
class PjrtDevice final : public DeviceInterface {
 public:
  // `index` is below the client's count. A memory limit holds for the
  // accelerator, and for its host too.
  PjrtDevice(std::shared_ptr<PluginClient> client, int index,
             const KernelRegistry& kernels, const DeviceOptions& options);

  CpuDevice& host() override { return host_; }
  int64_t bytes_in_use() const override {
    return bytes_held_ + host_.bytes_in_use();
  }
  DeviceFacts Describe() const override;
  absl::StatusOr<std::unique_ptr<Kernel>> Compile(KernelSetup& setup) override;
  absl::StatusOr<Tensor> CopyFromHost(const Tensor& tensor) override {
    return Upload(tensor, /*may_share=*/false);
  }
  absl::StatusOr<Tensor> CopyToHost(const Tensor& tensor) override;

  const std::string& platform() const { return client_->platform(); }
  Compiler& compiler() { return compiler_; }

  // As CopyFromHost, but see PluginClient::Upload.
  absl::StatusOr<Tensor> Upload(const Tensor& tensor, bool may_share);

  // Makes the tensor a whole array in this device's memory, if it is not.
  absl::Status MoveHere(Tensor& tensor);

  // The device's copy of a tensor that never changes. All who ask for the same
  // tensor while the copy is held share it.
  absl::StatusOr<std::shared_ptr<const Tensor>> Resident(
      const Tensor& constant);

  // Starts a compiled module on tensors that MoveHere has seen, and gives its
  // results, whose types are known. `aliased` lists the arguments whose memory
  // the module may use for results. Each of them that the caller owns alone is
  // then used up, and must be dropped unread. After an error none is.
  absl::StatusOr<std::vector<Tensor>> Launch(
      PluginExecutable& executable, absl::Span<const Tensor* const> args,
      absl::Span<const int64_t> aliased, absl::Span<const TensorType> results);

  // Waits until a result has been computed.
  absl::Status Await(const Tensor& result, const StopSignal& stop);

 private:
  struct Array;

  Tensor Adopt(std::unique_ptr<PluginBuffer> buffer, const TensorType& type);
  absl::Status CheckRoomFor(int64_t bytes) const;
  absl::Status WithRemedy(const absl::Status& status) const;

  const std::shared_ptr<PluginClient> client_;
  const int index_;
  const int64_t memory_limit_;
  CpuDevice host_;
  Compiler compiler_;
  std::atomic<int64_t> bytes_held_{0};
  std::atomic<int64_t> bytes_uploaded_{0};
  std::atomic<int64_t> bytes_downloaded_{0};
  Mutex residents_mutex_;
  // By the address and the type of the original.
  std::map<std::pair<const char*, std::string>, std::weak_ptr<const Tensor>>
      residents_ ABSL_GUARDED_BY(residents_mutex_);
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_PJRT_PJRT_DEVICE_H_
