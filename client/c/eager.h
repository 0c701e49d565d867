// What stands behind TFE_Context and TFE_TensorHandle.
#ifndef TROUPE_CLIENT_C_EAGER_H_
#define TROUPE_CLIENT_C_EAGER_H_

#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <thread>

#include "client/c/status.h"
#include "client/cpp/eager_context.h"
#include "tensorflow/c/eager/c_api.h"

struct TFE_Context {
  troupe::EagerContext engine;
  const std::chrono::nanoseconds timeout;  // Of one op. Zero: none.
  const bool allow_soft_placement;
  const TFE_ContextDevicePlacementPolicy policy;

  std::mutex mutex;  // Guards `thread_policies`.
  std::map<std::thread::id, TFE_ContextDevicePlacementPolicy> thread_policies;
};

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
