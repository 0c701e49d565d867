#include "runtime/messaging/timer.h"

namespace troupe {

void Timer::Stop() {
  LockGuard lock(mutex_);
  stopped_ = true;
  changed_.SignalAll();
  std::thread thread = std::move(thread_);
  lock.unlock();
  if (thread.joinable()) thread.join();
}

void Timer::ThreadMain() {
  LockGuard lock(mutex_);
  while (!stopped_) {
    const Clock::time_point next =
        due_.empty() ? kNoDeadline : due_.begin()->first;
    if (next > Clock::now()) {
      changed_.WaitUntil(mutex_, next);
      continue;
    }
    Alarm* const alarm = due_.extract(due_.begin()).value().second;
    alarm->time_ = kNoDeadline;
    ringing_ = alarm;
    lock.unlock();
    alarm->ring_();
    lock.lock();
    ringing_ = nullptr;
    changed_.SignalAll();
  }
}

Alarm::~Alarm() {
  const LockGuard lock(timer_.mutex_);
  while (timer_.ringing_ == this) timer_.changed_.Wait(timer_.mutex_);
  timer_.due_.erase({time_, this});
}

void Alarm::RingBy(Clock::time_point time) {
  if (time_.load() <= time) return;
  const LockGuard lock(timer_.mutex_);
  if (time_.load() <= time || timer_.stopped_) return;
  timer_.due_.erase({time_.exchange(time), this});
  timer_.due_.emplace(time, this);
  if (!timer_.thread_.joinable())
    timer_.thread_ = std::thread([&timer = timer_] { timer.ThreadMain(); });
  timer_.changed_.SignalAll();
}

}  // namespace troupe
