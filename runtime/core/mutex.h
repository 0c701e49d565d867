// Locks that clang's thread-safety analysis can follow, which the standard
// library's are not. Mark what one guards with ABSL_GUARDED_BY, and a function
// that needs it held with ABSL_EXCLUSIVE_LOCKS_REQUIRED; scripts/lint checks
// both. Hold them with a LockGuard, since it cannot follow std::lock_guard.
#ifndef TROUPE_RUNTIME_CORE_MUTEX_H_
#define TROUPE_RUNTIME_CORE_MUTEX_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "absl/base/thread_annotations.h"

namespace troupe {

class ABSL_LOCKABLE Mutex {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  bool try_lock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) {
    return mutex_.try_lock();
  }
  void unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

  // Tells the analysis what it cannot see, as in a lambda that is called under
  // the lock. It checks nothing.
  void AssertHeld() const ABSL_ASSERT_EXCLUSIVE_LOCK() {}

 private:
  friend class CondVar;
  std::mutex mutex_;
};

// For sections of a few instructions on a step's path.
class ABSL_LOCKABLE SpinLock {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    while (held_.exchange(true, std::memory_order_acquire)) {
      // The holder may have lost its core, so spinning soon gives way.
      for (int spins = 0; held_.load(std::memory_order_relaxed); ++spins) {
        if (spins > kSpinsBeforeYielding) std::this_thread::yield();
      }
    }
  }
  bool try_lock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) {
    return !held_.exchange(true, std::memory_order_acquire);
  }
  void unlock() ABSL_UNLOCK_FUNCTION() {
    held_.store(false, std::memory_order_release);
  }
  void AssertHeld() const ABSL_ASSERT_EXCLUSIVE_LOCK() {}

 private:
  static constexpr int kSpinsBeforeYielding = 1000;
  std::atomic<bool> held_{false};
};

// Holds a Mutex or a SpinLock until it goes, or until unlock().
template <typename Lockable>
class ABSL_SCOPED_LOCKABLE LockGuard {
 public:
  explicit LockGuard(Lockable& lockable) ABSL_EXCLUSIVE_LOCK_FUNCTION(lockable)
      : lockable_(lockable) {
    lockable_.lock();
  }
  ~LockGuard() ABSL_UNLOCK_FUNCTION() {
    if (held_) lockable_.unlock();
  }
  LockGuard(const LockGuard&) = delete;
  LockGuard& operator=(const LockGuard&) = delete;

  void unlock() ABSL_UNLOCK_FUNCTION() {
    held_ = false;
    lockable_.unlock();
  }
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    lockable_.lock();
    held_ = true;
  }

 private:
  Lockable& lockable_;
  bool held_ = true;
};

// A wait may end for no reason, so test its condition in a loop.
class CondVar {
 public:
  // False once `deadline` has passed.
  bool WaitUntil(Mutex& mutex, std::chrono::steady_clock::time_point deadline)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    std::unique_lock held(mutex.mutex_, std::adopt_lock);
    // Some builds of the standard library convert a deadline to the system's
    // clock, where one that far off overflows and seems to have passed.
    bool is_in_time = true;
    if (deadline.time_since_epoch() > std::chrono::years(100)) {
      changed_.wait(held);
    } else {
      is_in_time =
          changed_.wait_until(held, deadline) == std::cv_status::no_timeout;
    }
    held.release();
    return is_in_time;
  }
  void Wait(Mutex& mutex) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    WaitUntil(mutex, std::chrono::steady_clock::time_point::max());
  }

  void Signal() { changed_.notify_one(); }
  void SignalAll() { changed_.notify_all(); }

 private:
  std::condition_variable changed_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_CORE_MUTEX_H_
