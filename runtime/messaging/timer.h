#ifndef TROUPE_RUNTIME_MESSAGING_TIMER_H_
#define TROUPE_RUNTIME_MESSAGING_TIMER_H_

#include <atomic>
#include <functional>
#include <set>
#include <thread>
#include <utility>

#include "runtime/core/cancellation.h"
#include "runtime/core/mutex.h"

namespace troupe {

class Alarm;

// The thread that rings a host's alarms. It starts when the first is set, and
// must outlive them all.
class Timer {
 public:
  ~Timer() { Stop(); }

  // No alarm rings once this has returned.
  void Stop();

 private:
  friend class Alarm;

  void ThreadMain();

  Mutex mutex_;
  CondVar changed_;
  std::set<std::pair<Clock::time_point, Alarm*>> due_ ABSL_GUARDED_BY(mutex_);
  const Alarm* ringing_ ABSL_GUARDED_BY(mutex_) = nullptr;
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_ ABSL_GUARDED_BY(mutex_);
};

// Calls a function on the timer's thread. The function must not block, and may
// set the alarm again. Thread-safe.
class Alarm {
 public:
  Alarm(Timer& timer, std::function<void()> ring)
      : timer_(timer), ring_(std::move(ring)) {}
  // Waits for a call that has begun, so that call must not destroy it.
  ~Alarm();

  // It rings once, at the earliest time that was asked for since it last did.
  void RingBy(Clock::time_point time);
  // The same for a periodic check, without reading the clock if it is set.
  void RingAfter(Clock::duration delay) {
    if (time_.load() == kNoDeadline) RingBy(Clock::now() + delay);
  }

 private:
  friend class Timer;

  Timer& timer_;
  const std::function<void()> ring_;
  std::atomic<Clock::time_point> time_{kNoDeadline};  // Set under its mutex.
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_MESSAGING_TIMER_H_
