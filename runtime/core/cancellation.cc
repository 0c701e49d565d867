#include "runtime/core/cancellation.h"

#include <utility>

namespace troupe {

void CancellationToken::Cancel() {
  const LockGuard lock(mutex_);
  cancelled_.store(true, std::memory_order_release);
  for (auto& [subscription, callback] : callbacks_) callback();
  callbacks_.clear();
}

uint64_t CancellationToken::Subscribe(std::function<void()> callback) {
  const LockGuard lock(mutex_);
  if (cancelled()) {
    callback();
    return 0;
  }
  callbacks_.emplace(++last_subscription_, std::move(callback));
  return last_subscription_;
}

void CancellationToken::Unsubscribe(uint64_t subscription) {
  const LockGuard lock(mutex_);
  callbacks_.erase(subscription);
}

absl::Status StopSignal::Check() const {
  if ((token != nullptr && token->cancelled()) ||
      (aborted != nullptr && aborted->load(std::memory_order_relaxed))) {
    return absl::CancelledError("the run was cancelled");
  }
  if (deadline != kNoDeadline && Clock::now() >= deadline) {
    return absl::DeadlineExceededError("the run passed its deadline");
  }
  return absl::OkStatus();
}

}  // namespace troupe
