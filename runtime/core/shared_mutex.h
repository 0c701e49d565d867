// A lock for many readers or one writer, which clang's thread-safety analysis
// can follow. A writer holds it with a LockGuard; see mutex.h.
#ifndef TROUPE_RUNTIME_CORE_SHARED_MUTEX_H_
#define TROUPE_RUNTIME_CORE_SHARED_MUTEX_H_

#include <shared_mutex>

#include "runtime/core/mutex.h"

namespace troupe {

class ABSL_LOCKABLE SharedMutex {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

  // As Mutex::AssertHeld.
  void AssertHeld() const ABSL_ASSERT_EXCLUSIVE_LOCK() {}
  void AssertReaderHeld() const ABSL_ASSERT_SHARED_LOCK() {}

 private:
  friend class ReaderGuard;
  std::shared_mutex mutex_;
};

// Holds a SharedMutex for reading until it goes.
class ABSL_SCOPED_LOCKABLE ReaderGuard {
 public:
  explicit ReaderGuard(SharedMutex& mutex) ABSL_SHARED_LOCK_FUNCTION(mutex)
      : mutex_(mutex.mutex_) {
    mutex_.lock_shared();
  }
  ~ReaderGuard() ABSL_UNLOCK_FUNCTION() { mutex_.unlock_shared(); }
  ReaderGuard(const ReaderGuard&) = delete;
  ReaderGuard& operator=(const ReaderGuard&) = delete;

 private:
  std::shared_mutex& mutex_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_CORE_SHARED_MUTEX_H_
