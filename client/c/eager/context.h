// What stands behind TFE_Context and TFE_TensorHandle.
#ifndef TROUPE_CLIENT_C_EAGER_CONTEXT_H_
#define TROUPE_CLIENT_C_EAGER_CONTEXT_H_

#include <atomic>
#include <chrono>
#include <map>
#include <string>
#include <thread>

#include "client/c/status.h"
#include "client/cpp/eager_context.h"
#include "runtime/core/mutex.h"
#include "tensorflow/c/eager/c_api_experimental.h"

// Thread-safe.
struct TFE_Context {
  troupe::EagerContext engine;
  const std::chrono::nanoseconds timeout;  // Of one op. Zero: none.
  const int cpus;                          // Its device has so many names.
  std::atomic<bool> allow_soft_placement;
  const TFE_ContextDevicePlacementPolicy policy;

  troupe::Mutex mutex;
  std::map<std::thread::id, TFE_ContextDevicePlacementPolicy> thread_policies
      ABSL_GUARDED_BY(mutex);
  std::map<std::thread::id, bool> thread_is_async ABSL_GUARDED_BY(mutex);
};

// A value that never changes, freed by its last holder. Thread-safe.
struct TFE_TensorHandle {
  const troupe::Tensor tensor;
  const int cpu = 0;
  const std::string device_name;  // Empty for the first CPU.
  std::atomic<int> holders = 1;
};

// Thread-safe.
struct TFE_CancellationManager {
  troupe::CancellationToken token;
};

namespace troupe::c {

// Which of the context's CPUs serves a request for `device`.
absl::StatusOr<int> ChooseCpu(const TFE_Context& context,
                              absl::string_view device);

TFE_TensorHandle* NewHandle(Tensor tensor, int cpu = 0);

// INVALID_ARGUMENT for null.
absl::Status CheckHandle(const TFE_TensorHandle* handle);

}  // namespace troupe::c

#endif  // TROUPE_CLIENT_C_EAGER_CONTEXT_H_
