#ifndef TROUPE_RUNTIME_DEVICE_FILE_ACCESS_H_
#define TROUPE_RUNTIME_DEVICE_FILE_ACCESS_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/core/mutex.h"
#include "runtime/core/tensor.h"
#include "runtime/device/files/data_file.h"
#include "runtime/device/files/file_range.h"

namespace troupe {

// The only way for a graph to reach files. It holds a standing cluster's list
// of allowed folders, and the copies of a client's files that a worker cannot
// see for itself. Thread-safe.
class FileAccess {
 public:
  FileAccess() = default;  // Allows every path.
  explicit FileAccess(std::vector<std::string> allowed_folders);

  // The path to use in place of `path`, or PERMISSION_DENIED if, with links and
  // ".." resolved, it is outside the allowed folders. It need not exist.
  absl::StatusOr<std::string> Resolve(const std::string& path) const;

  // The staged copy of `path` if there is one, or else the file itself.
  absl::StatusOr<FileRange> Open(const std::string& path) const;
  // All of that.
  absl::StatusOr<Tensor> Read(const std::string& path) const;

  void Stage(const std::string& path, Tensor bytes);
  void Unstage(const std::string& path);

 private:
  std::optional<std::vector<std::string>> allowed_folders_;
  mutable Mutex mutex_;
  std::map<std::string, Tensor> staged_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DEVICE_FILE_ACCESS_H_
