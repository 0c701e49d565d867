#include "runtime/device/file_access.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_join.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// Empty if the path cannot be resolved, or goes through a link to nowhere,
// which a write would follow.
fs::path RealPath(const std::string& path) {
  std::error_code error;
  fs::path real = fs::absolute(path, error);
  // ".." after a folder that does not exist is dropped by text alone, which can
  // bring a link back into play; the second round resolves it.
  for (int round = 0; round < 2 && !error; ++round)
    real = fs::weakly_canonical(real, error);
  if (error) return {};
  for (fs::path part = real; part.has_relative_path();
       part = part.parent_path()) {
    const fs::file_status entry = fs::symlink_status(part, error);
    if (fs::is_symlink(entry) || !fs::status_known(entry)) return {};
  }
  return real.has_filename() ? real : real.parent_path();
}

bool IsWithin(const fs::path& path, const fs::path& folder) {
  return !folder.empty() &&
         std::mismatch(folder.begin(), folder.end(), path.begin(), path.end())
                 .first == folder.end();
}

}  // namespace

FileAccess::FileAccess(std::vector<std::string> allowed_folders) {
  for (std::string& folder : allowed_folders) folder = RealPath(folder);
  allowed_folders_ = std::move(allowed_folders);
}

absl::StatusOr<std::string> FileAccess::Resolve(const std::string& path) const {
  if (path.find('\0') != std::string::npos)
    return InvalidArgument("a file name cannot hold a null byte");
  if (!allowed_folders_) return path;
  const fs::path real = RealPath(path);
  for (const std::string& folder : *allowed_folders_) {
    if (IsWithin(real, folder)) return real.string();
  }
  return PermissionDenied(
      path, " is outside the folders that this cluster may touch (",
      absl::StrJoin(*allowed_folders_, ", "),
      "); start it with --allow-path for that folder");
}

absl::StatusOr<FileRange> FileAccess::Open(const std::string& path) const {
  {
    const LockGuard lock(mutex_);
    if (const auto found = staged_.find(path); found != staged_.end())
      return FileRange(found->second);
  }
  TROUPE_ASSIGN_OR_RETURN(const std::string resolved, Resolve(path));
  return FileRange::Open(resolved);
}

absl::StatusOr<Tensor> FileAccess::Read(const std::string& path) const {
  TROUPE_ASSIGN_OR_RETURN(const FileRange file, Open(path));
  return file.Read();
}

void FileAccess::Stage(const std::string& path, Tensor bytes) {
  const LockGuard lock(mutex_);
  staged_[path] = std::move(bytes);
}

void FileAccess::Unstage(const std::string& path) {
  const LockGuard lock(mutex_);
  staged_.erase(path);
}

}  // namespace troupe
