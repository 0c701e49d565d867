#ifndef TROUPE_ACTORS_OUTCOME_H_
#define TROUPE_ACTORS_OUTCOME_H_

#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "runtime/core/cancellation.h"
#include "runtime/core/mutex.h"

namespace troupe {

// A result that one thread gives and others wait for. Only the first that is
// given counts. `T` is absl::Status or an absl::StatusOr. Thread-safe.
template <typename T>
class Outcome {
 public:
  // Returns whether it was the first.
  bool Give(const T& result) {
    const LockGuard lock(mutex_);
    if (result_) return false;
    result_ = result;
    changed_.SignalAll();
    return true;
  }

  // Empty if the deadline passed, or the token was cancelled, before that.
  std::optional<T> WaitUntil(Clock::time_point deadline,
                             CancellationToken* token = nullptr) {
    const uint64_t subscription =
        token == nullptr ? 0 : token->Subscribe([this] {
          const LockGuard lock(mutex_);
          changed_.SignalAll();
        });
    LockGuard lock(mutex_);
    while (!result_ && (token == nullptr || !token->cancelled()) &&
           changed_.WaitUntil(mutex_, deadline)) {
    }
    std::optional<T> result = result_;
    lock.unlock();
    if (token != nullptr) token->Unsubscribe(subscription);
    return result;
  }

  T Wait() { return *WaitUntil(kNoDeadline); }

 private:
  Mutex mutex_;
  CondVar changed_;
  std::optional<T> result_ ABSL_GUARDED_BY(mutex_);
};

// How long a thread is willing to wait.
struct Patience {
  // CANCELLED or DEADLINE_EXCEEDED once it has run out.
  absl::Status Check() const {
    return StopSignal{.token = token, .deadline = deadline}.Check();
  }

  Clock::time_point deadline = kNoDeadline;
  CancellationToken* token = nullptr;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_OUTCOME_H_
