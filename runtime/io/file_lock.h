#ifndef TROUPE_RUNTIME_IO_FILE_LOCK_H_
#define TROUPE_RUNTIME_IO_FILE_LOCK_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/core/cancellation.h"
#include "runtime/io/file_system.h"

namespace troupe {

// Keeps others from locking a file or folder, until it goes or its process
// ends. It belongs to no thread, so any may destroy it.
class FileLock {
 public:
  enum class Kind {
    kFolder,       // One that exists. On NFS it binds only this host.
    kLastingFile,  // It is made if it is missing.
    kPassingFile,  // The same, and it is removed with the lock.
  };

  explicit FileLock(const FileSystem& disk) : disk_(disk) {}
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  // Call it once. False if another still holds the lock after `patience`. A
  // file system that has no locks is FAILED_PRECONDITION.
  absl::StatusOr<bool> Acquire(const std::string& path, Kind kind,
                               Clock::duration patience);

 private:
  const FileSystem& disk_;
  std::unique_ptr<OpenFile> file_;
  std::string passing_path_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_FILE_LOCK_H_
