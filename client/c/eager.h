// What stands behind TFE_Context and TFE_TensorHandle.
#ifndef TROUPE_CLIENT_C_EAGER_H_
#define TROUPE_CLIENT_C_EAGER_H_

#include <atomic>
#include <chrono>
#include <map>
#include <thread>

#include "client/c/status.h"
#include "client/cpp/eager_context.h"
#include "runtime/core/mutex.h"
#include "tensorflow/c/eager/c_api.h"

// Thread-safe.
struct TFE_Context {
  troupe::EagerContext engine;
  const std::chrono::nanoseconds timeout;  // Of one op. Zero: none.
  const bool allow_soft_placement;
  const TFE_ContextDevicePlacementPolicy policy;

  troupe::Mutex mutex;
  std::map<std::thread::id, TFE_ContextDevicePlacementPolicy> thread_policies
      ABSL_GUARDED_BY(mutex);
};

// A value that never changes, freed by its last holder. Thread-safe.
struct TFE_TensorHandle {
  const troupe::Tensor tensor;
  std::atomic<int> holders = 1;
};

namespace troupe::c {

// Whether the context's device can serve a request for `device`.
absl::Status CheckDevice(const TFE_Context& context, const char* device);

// INVALID_ARGUMENT for null.
absl::Status CheckHandle(const TFE_TensorHandle* handle);

}  // namespace troupe::c

#endif  // TROUPE_CLIENT_C_EAGER_H_
