#ifndef TROUPE_RUNTIME_PJRT_LATCH_H_
#define TROUPE_RUNTIME_PJRT_LATCH_H_

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "runtime/core/cancellation.h"
#include "runtime/core/mutex.h"
#include "runtime/core/status.h"

namespace troupe {

// The outcome of work that goes on whether or not a step still waits for it.
// Thread-safe.
class Latch {
 public:
  void Open(absl::Status outcome) {
    const LockGuard hold(mutex_);
    outcome_ = std::move(outcome);
    opened_.SignalAll();
  }

  // The outcome, or the reason for which `stop` ended the wait.
  absl::Status Await(const StopSignal& stop) {
    // An abort is a flag that wakes nobody.
    constexpr auto kLookEvery = std::chrono::milliseconds(20);
    const LockGuard hold(mutex_);
    while (!outcome_) {
      TROUPE_RETURN_IF_ERROR(stop.Check());
      opened_.WaitUntil(mutex_,
                        std::min(stop.deadline, Clock::now() + kLookEvery));
    }
    return *outcome_;
  }

  bool HasFailed() {
    const LockGuard hold(mutex_);
    return outcome_ && !outcome_->ok();
  }

 private:
  Mutex mutex_;
  CondVar opened_;
  std::optional<absl::Status> outcome_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_PJRT_LATCH_H_
