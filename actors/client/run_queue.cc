#include "actors/client/run_queue.h"

#include <utility>
#include <vector>

namespace troupe {
namespace {

constexpr std::chrono::milliseconds kQueueCheckInterval{25};

}  // namespace

void RunQueue::Add(Run run) {
  const LockGuard lock(mutex_);
  waiting_.push_back(std::move(run));
  StartAllThatMay();
  if (!waiting_.empty()) check_time_.RingAfter(kQueueCheckInterval);
}

void RunQueue::NoteEnded() {
  const LockGuard lock(mutex_);
  ++free_;
  StartAllThatMay();
}

void RunQueue::StartAllThatMay() {
  if (std::exchange(is_starting_, true)) return;
  while (!waiting_.empty() && free_ > 0) {
    const Run run = std::move(waiting_.front());
    waiting_.pop_front();
    const absl::Status stopped = run.stop.Check();
    if (stopped.ok()) --free_;
    mutex_.unlock();
    run.start(stopped);
    mutex_.lock();
  }
  is_starting_ = false;
}

void RunQueue::DropStopped() {
  std::vector<std::pair<Run, absl::Status>> stopped;
  LockGuard lock(mutex_);
  const Clock::time_point start = Clock::now();
  std::erase_if(waiting_, [&](const Run& run) {
    const absl::Status status = run.stop.Check();
    if (!status.ok()) stopped.emplace_back(run, status);
    return !status.ok();
  });
  // A very long queue is checked less often, so that it has time to move.
  if (!waiting_.empty())
    check_time_.RingAfter(kQueueCheckInterval + 10 * (Clock::now() - start));
  lock.unlock();
  for (const auto& [run, status] : stopped) run.start(status);
}

}  // namespace troupe
