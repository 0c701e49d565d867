#include "runtime/io/file_lock.h"

#include <fcntl.h>

#include <thread>
#include <utility>

#include "runtime/core/status.h"

namespace troupe {

FileLock::~FileLock() {
  // While the lock is held, so that the file is not by then another's.
  if (!passing_path_.empty()) disk_.WarnIfFailed(disk_.Remove(passing_path_));
}

absl::StatusOr<bool> FileLock::Acquire(const std::string& path, Kind kind,
                                       Clock::duration patience) {
  const int flags = kind == Kind::kFolder ? O_RDONLY | O_DIRECTORY
                    : kind == Kind::kLastingFile
                        ? O_RDWR | O_CREAT
                        : O_RDWR | O_CREAT | O_NOFOLLOW;
  const Clock::time_point deadline = Clock::now() + patience;
  while (true) {
    TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<OpenFile> file,
                            OpenFile::Open(disk_, path, flags));
    TROUPE_ASSIGN_OR_RETURN(bool is_ours, file->TryLock());
    // The last holder may have removed the file since it was opened.
    if (is_ours && kind == Kind::kPassingFile) {
      TROUPE_ASSIGN_OR_RETURN(is_ours, file->IsAt(path));
      if (is_ours) passing_path_ = path;
    }
    if (is_ours) file_ = std::move(file);
    if (is_ours || Clock::now() > deadline) return is_ours;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

}  // namespace troupe
