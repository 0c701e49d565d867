#ifndef TROUPE_RUNTIME_DEVICE_CPU_DEVICE_H_
#define TROUPE_RUNTIME_DEVICE_CPU_DEVICE_H_

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "runtime/device/allocator.h"
#include "runtime/device/device.h"
#include "runtime/device/machine.h"

namespace troupe {

class ThreadPool;

// The host's processor as a device: its memory, its kernels and its compute
// threads. Kernels see it through their context. Thread-safe.
class CpuDevice final : public DeviceInterface {
 public:
  using Options = DeviceOptions;

  // `kernels` must outlive the device.
  CpuDevice(const KernelRegistry& kernels, Options options);
  ~CpuDevice() override;

  CpuDevice& host() override { return *this; }
  int64_t bytes_in_use() const override { return allocator_.bytes_in_use(); }
  absl::StatusOr<std::unique_ptr<Kernel>> Compile(KernelSetup& setup) override;
  absl::StatusOr<Tensor> CopyFromHost(const Tensor& tensor) override {
    return allocator_.Copy(tensor);
  }
  absl::StatusOr<Tensor> CopyToHost(const Tensor& tensor) override {
    return allocator_.Copy(tensor);
  }

  // For another device, of which this is the host: a kernel that first copies
  // its inputs here.
  absl::StatusOr<std::unique_ptr<Kernel>> CompileFallback(KernelSetup& setup);

  const KernelRegistry& kernels() const { return kernels_; }
  Allocator& allocator() { return allocator_; }
  int threads() const { return threads_; }

  // How many threads are worth waking for work of about `cost` cycles.
  int ThreadsFor(double cost) const {
    return cost >= threads_ * kCostPerThread ? threads_
           : cost < 2 * kCostPerThread
               ? 1
               : static_cast<int>(cost / kCostPerThread);
  }

  // Calls `body(begin, end)` on disjoint ranges that cover [0, count), on
  // several threads if items of about `cost_per_item` cycles make that pay.
  template <typename Body>
  void ParallelFor(int64_t count, int64_t cost_per_item,
                   const Body& body) const {
    const int threads = ThreadsFor(static_cast<double>(count) *
                                   static_cast<double>(cost_per_item));
    if (threads > 1 && count > 1) {
      RunSplit(count, threads, body);
    } else if (count > 0) {
      body(int64_t{0}, count);
    }
  }

  // Calls `task` for each number below `count`, where all together take about
  // `cost` cycles. Threads take the tasks one by one, and so end together even
  // if some are slower. A task should be worth a microsecond or more.
  void ForEachTask(int64_t count, double cost,
                   absl::FunctionRef<void(int64_t)> task) const;

 private:
  static constexpr double kCostPerThread = 15'000;

  void RunSplit(int64_t count, int threads,
                absl::FunctionRef<void(int64_t, int64_t)> body) const;

  const KernelRegistry& kernels_;
  const int threads_;
  Allocator allocator_;
  const std::unique_ptr<ThreadPool> pool_;
};

// Its name in release 0.1.0.
using Device = CpuDevice;

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DEVICE_CPU_DEVICE_H_
