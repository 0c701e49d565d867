#include "cluster/launch/dismissal.h"

namespace troupe {

void Dismissal::Give(const absl::Status& reason) {
  std::lock_guard lock(mutex_);
  if (!reason_) reason_ = reason;
  given_.notify_all();
}

absl::Status Dismissal::Wait() {
  std::unique_lock lock(mutex_);
  given_.wait(lock, [this] { return reason_.has_value(); });
  return *reason_;
}

std::optional<absl::Status> Dismissal::WaitFor(Clock::duration timeout) {
  std::unique_lock lock(mutex_);
  given_.wait_for(lock, timeout, [this] { return reason_.has_value(); });
  return reason_;
}

}  // namespace troupe
