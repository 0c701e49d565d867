#ifndef TROUPE_CLUSTER_FILE_LOCK_H_
#define TROUPE_CLUSTER_FILE_LOCK_H_

#include <string>

#include "absl/status/statusor.h"
#include "runtime/core/cancellation.h"

namespace troupe {

// Keeps others from locking a file or folder, until it goes or its process
// ends.
class FileLock {
 public:
  FileLock() = default;
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  // Call it once. `flags` are those of open. False if another still holds the
  // lock after `patience`; true also on a file system that has no locks.
  absl::StatusOr<bool> Acquire(const std::string& path, int flags,
                               Clock::duration patience);

 private:
  int descriptor_ = -1;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_FILE_LOCK_H_
