#ifndef TROUPE_RUNTIME_CORE_SPIN_LOCK_H_
#define TROUPE_RUNTIME_CORE_SPIN_LOCK_H_

#include <atomic>
#include <thread>

namespace troupe {

// For sections of a few instructions on a step's path. Use with
// std::lock_guard.
class SpinLock {
 public:
  bool try_lock() { return !held_.exchange(true, std::memory_order_acquire); }
  void lock() {
    while (!try_lock()) [[unlikely]] {
        // The holder may have lost its core, so spinning soon gives way.
        for (int spins = 0; held_.load(std::memory_order_relaxed); ++spins) {
          if (spins > kSpinsBeforeYielding) std::this_thread::yield();
        }
      }
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  static constexpr int kSpinsBeforeYielding = 1000;
  std::atomic<bool> held_{false};
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_CORE_SPIN_LOCK_H_
