#ifndef TROUPE_RUNTIME_DEVICE_DEVICE_H_
#define TROUPE_RUNTIME_DEVICE_DEVICE_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "runtime/device/allocator.h"

namespace troupe {

class KernelRegistry;

// Where a partition runs: its memory, its kernels and its compute threads.
// Thread-safe.
class Device {
 public:
  struct Options {
    int threads = 1;
    int64_t memory_limit = 0;  // Zero: the machine's memory.
  };

  // `kernels` must outlive the device.
  Device(const KernelRegistry& kernels, Options options);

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

 private:
  static constexpr double kCostPerThread = 30'000;

  static void RunSplit(int64_t count, int threads,
                       absl::FunctionRef<void(int64_t, int64_t)> body);

  const KernelRegistry& kernels_;
  const int threads_;
  Allocator allocator_;
};

// The cores that this process may run on.
int AvailableCores();

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DEVICE_DEVICE_H_
