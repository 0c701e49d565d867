#ifndef TROUPE_RUNTIME_CORE_CANCELLATION_H_
#define TROUPE_RUNTIME_CORE_CANCELLATION_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>

#include "absl/status/status.h"
#include "runtime/core/mutex.h"

namespace troupe {

using Clock = std::chrono::steady_clock;
inline constexpr Clock::time_point kNoDeadline = Clock::time_point::max();

// Ends the runs that were given it. One token may serve many runs, and must
// outlive them. Thread-safe.
class CancellationToken {
 public:
  void Cancel();
  bool cancelled() const { return cancelled_.load(std::memory_order_acquire); }

  // Calls `callback` once on cancellation, at once if that has happened. The
  // callback must not use this token. After Unsubscribe returns it is not
  // running and never will.
  uint64_t Subscribe(std::function<void()> callback);
  void Unsubscribe(uint64_t subscription);

 private:
  std::atomic<bool> cancelled_{false};
  Mutex mutex_;  // Held during callbacks.
  uint64_t last_subscription_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<uint64_t, std::function<void()>> callbacks_ ABSL_GUARDED_BY(mutex_);
};

// The reasons for a step to stop early. Executors look between kernels, and a
// kernel that may run for long looks for itself.
struct StopSignal {
  // CANCELLED or DEADLINE_EXCEEDED if the step should stop.
  absl::Status Check() const;

  const CancellationToken* token = nullptr;
  const std::atomic<bool>* aborted = nullptr;  // Set by the step's owner.
  Clock::time_point deadline = kNoDeadline;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_CORE_CANCELLATION_H_
