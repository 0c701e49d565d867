#ifndef TROUPE_TESTS_SUPPORT_OPAQUE_DEVICE_H_
#define TROUPE_TESTS_SUPPORT_OPAQUE_DEVICE_H_

#include <atomic>
#include <memory>

#include "runtime/device/cpu_device.h"

namespace troupe {

// A device whose memory the host can reach only by copying: its tensors point
// at an address that cannot be read. Its kernels leave their results there, and
// its resource variables live there. They borrow the CPU's arithmetic.
class OpaqueDevice final : public DeviceInterface {
 public:
  OpaqueDevice(const KernelRegistry& kernels, const DeviceOptions& options)
      : host_(kernels, options) {}

  static DeviceFactory Factory();

  CpuDevice& host() override { return host_; }
  int64_t bytes_in_use() const override { return host_.bytes_in_use(); }
  absl::StatusOr<std::unique_ptr<Kernel>> Compile(KernelSetup& setup) override;
  absl::StatusOr<Tensor> CopyFromHost(const Tensor& tensor) override;
  absl::StatusOr<Tensor> CopyToHost(const Tensor& tensor) override;

  // Makes the Nth copy from now, in either direction, fail with DATA_LOSS.
  void FailCopy(int n) { copies_until_fault_ = n; }

 private:
  absl::StatusOr<Tensor> Copy(const Tensor& tensor);

  CpuDevice host_;
  std::atomic<int64_t> copies_until_fault_{0};
};

}  // namespace troupe

#endif  // TROUPE_TESTS_SUPPORT_OPAQUE_DEVICE_H_
