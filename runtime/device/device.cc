#include "runtime/device/device.h"

#include <sched.h>

#include <algorithm>

#include "runtime/device/flush_denormals.h"

namespace troupe {

Device::Device(const KernelRegistry& kernels, Options options)
    : kernels_(kernels),
      threads_(std::max(options.threads, 1)),
      allocator_(options.memory_limit) {}

// OpenMP, because oneDNN computes on its threads and a second pool would fight
// them for the cores.
void Device::RunSplit(int64_t count, int threads,
                      absl::FunctionRef<void(int64_t, int64_t)> body) {
  const int parts = static_cast<int>(std::min<int64_t>(threads, count));
  const auto start_of = [&](int part) {
    return count / parts * part + std::min<int64_t>(part, count % parts);
  };
#pragma omp parallel for num_threads(parts) schedule(static, 1)
  for (int part = 0; part < parts; ++part) {
    const FlushDenormals flush;
    body(start_of(part), start_of(part + 1));
  }
}

int AvailableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores)
                                                          : 1;
}

}  // namespace troupe
