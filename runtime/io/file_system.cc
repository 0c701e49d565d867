#include "runtime/io/file_system.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "runtime/core/status.h"
#include "runtime/device/file_access.h"

namespace troupe {
namespace {

bool MeansAbsent(int error) { return error == ENOENT || error == ENOTDIR; }

// File systems that lack a kind of link say so in all these ways. EXDEV is for
// a hard link from one to another.
bool MeansNoSuchLinks(int error) {
  return error == EPERM || error == ENOSYS || error == EOPNOTSUPP ||
         error == EXDEV || error == EMLINK;
}

}  // namespace

const FileSystem& FileSystem::Local() {
  // Never destroyed, since threads may write files while the process exits.
  static const FileSystem* const kLocal = new FileSystem;
  return *kLocal;
}

int FileSystem::Perform(FileCall /*call*/,
                        absl::FunctionRef<bool()> system_call) const {
  return system_call() ? 0 : errno;
}

void FileSystem::Warn(const absl::Status& status) const {
  std::fputs(absl::StrCat("troupe: warning: ", status.message(), "\n").c_str(),
             stderr);
}

absl::StatusOr<FileKind> FileSystem::Look(const std::string& path,
                                          int flags) const {
  struct stat facts {};
  const int error = Perform(FileCall::kLook, [&] {
    return fstatat(AT_FDCWD, path.c_str(), &facts, flags) == 0;
  });
  if (MeansAbsent(error)) return FileKind::kAbsent;
  if (error != 0) return FileError(error, "cannot look at " + path);
  if (S_ISREG(facts.st_mode)) return FileKind::kFile;
  if (S_ISDIR(facts.st_mode)) return FileKind::kFolder;
  return S_ISLNK(facts.st_mode) ? FileKind::kLink : FileKind::kOther;
}

absl::StatusOr<FileKind> FileSystem::KindOf(const std::string& path) const {
  return Look(path, 0);
}

absl::StatusOr<FileKind> FileSystem::KindOfEntry(
    const std::string& path) const {
  return Look(path, AT_SYMLINK_NOFOLLOW);
}

absl::StatusOr<bool> FileSystem::Exists(const std::string& path) const {
  TROUPE_ASSIGN_OR_RETURN(const FileKind kind, KindOf(path));
  return kind != FileKind::kAbsent;
}

absl::StatusOr<std::string> FileSystem::Canonical(
    const std::string& path) const {
  std::array<char, PATH_MAX> real{};
  const int error = Perform(FileCall::kLook, [&] {
    return realpath(path.c_str(), real.data()) != nullptr;
  });
  if (error != 0) return FileError(error, "cannot find " + path);
  return std::string(real.data());
}

absl::StatusOr<std::string> FileSystem::ReadLink(
    const std::string& path) const {
  std::array<char, PATH_MAX + 1> target{};
  const int error = Perform(FileCall::kLook, [&] {
    return readlink(path.c_str(), target.data(), PATH_MAX) >= 0;
  });
  if (error != 0 && error != EINVAL && !MeansAbsent(error))
    return FileError(error, "cannot look at " + path);
  return std::string(target.data());
}

absl::StatusOr<std::vector<std::string>> FileSystem::List(
    const std::string& folder) const {
  std::vector<std::string> names;
  DIR* stream = nullptr;
  const absl::Cleanup close_stream = [&stream] {
    if (stream != nullptr) closedir(stream);
  };
  const int error = Perform(FileCall::kList, [&] {
    stream = opendir(folder.c_str());
    if (stream == nullptr) return false;
    while (true) {
      errno = 0;  // Only this tells the end from a failure.
      const dirent* entry = readdir(stream);
      if (entry == nullptr) return errno == 0;
      const std::string name = entry->d_name;
      if (name != "." && name != "..") names.push_back(name);
    }
  });
  if (error != 0) return FileError(error, "cannot list the folder " + folder);
  std::ranges::sort(names);
  return names;
}

absl::StatusOr<std::vector<std::string>> FileSystem::ListIfPresent(
    const std::string& folder) const {
  TROUPE_ASSIGN_OR_RETURN(const FileKind kind, KindOf(folder));
  if (kind != FileKind::kFolder) return std::vector<std::string>();
  return List(folder);
}

absl::StatusOr<std::vector<std::string>> FileSystem::ListTree(
    const std::string& folder) const {
  TROUPE_ASSIGN_OR_RETURN(const auto names, ListIfPresent(folder));
  std::vector<std::string> paths;
  for (const std::string& name : names) {
    const std::string path = absl::StrCat(folder, "/", name);
    TROUPE_ASSIGN_OR_RETURN(const FileKind kind, KindOfEntry(path));
    if (kind != FileKind::kFolder) {
      paths.push_back(name);
      continue;
    }
    TROUPE_ASSIGN_OR_RETURN(const auto inner, ListTree(path));
    for (const std::string& below : inner)
      paths.push_back(absl::StrCat(name, "/", below));
  }
  return paths;
}

absl::Status FileSystem::MakeFolder(const std::string& path,
                                    mode_t mode) const {
  TROUPE_ASSIGN_OR_RETURN(FileKind kind, KindOf(path));
  if (kind == FileKind::kFolder) return absl::OkStatus();
  const std::string parent = ParentFolder(path);
  if (parent != path) TROUPE_RETURN_IF_ERROR(MakeFolder(parent, mode));
  int error = Perform(FileCall::kMakeFolder,
                      [&] { return mkdir(path.c_str(), mode) == 0; });
  if (error == EEXIST) {  // Another process may just have made it.
    TROUPE_ASSIGN_OR_RETURN(kind, KindOf(path));
    error = kind == FileKind::kFolder ? 0 : ENOTDIR;
  }
  if (error != 0) return FileError(error, "cannot make the folder " + path);
  return SyncFolder(parent);
}

absl::Status FileSystem::Rename(const std::string& from,
                                const std::string& to) const {
  const int error = Perform(FileCall::kRename, [&] {
    return std::rename(from.c_str(), to.c_str()) == 0;
  });
  if (error != 0)
    return FileError(error, absl::StrCat("cannot rename ", from, " to ", to));
  return SyncFolder(ParentFolder(to));
}

absl::StatusOr<bool> FileSystem::HardLink(const std::string& from,
                                          const std::string& to) const {
  const int error = Perform(FileCall::kHardLink, [&] {
    return linkat(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(),
                  AT_SYMLINK_FOLLOW) == 0;
  });
  if (error == 0 || MeansNoSuchLinks(error)) return error == 0;
  return FileError(error, absl::StrCat("cannot link ", from, " to ", to));
}

absl::StatusOr<bool> FileSystem::SymbolicLink(const std::string& target,
                                              const std::string& path) const {
  const int error = Perform(FileCall::kSymbolicLink, [&] {
    return symlink(target.c_str(), path.c_str()) == 0;
  });
  if (error == 0 || MeansNoSuchLinks(error)) return error == 0;
  return FileError(error, "cannot make the link " + path);
}

absl::Status FileSystem::Remove(const std::string& path) const {
  const int error = Perform(FileCall::kRemove,
                            [&] { return std::remove(path.c_str()) == 0; });
  return FileError(MeansAbsent(error) ? 0 : error, "cannot remove " + path);
}

absl::Status FileSystem::RemoveTree(const std::string& path) const {
  TROUPE_ASSIGN_OR_RETURN(const FileKind kind, KindOfEntry(path));
  if (kind == FileKind::kAbsent) return absl::OkStatus();
  if (kind == FileKind::kFolder) {
    TROUPE_ASSIGN_OR_RETURN(const auto names, List(path));
    for (const std::string& name : names)
      TROUPE_RETURN_IF_ERROR(RemoveTree(absl::StrCat(path, "/", name)));
  }
  return Remove(path);
}

// A folder that may be written but not read cannot be synced, nor can any on
// some file systems. There is no more to do for those.
absl::Status FileSystem::SyncFolder(const std::string& folder) const {
  const auto opened = OpenFile::Open(*this, folder, O_RDONLY | O_DIRECTORY);
  if (absl::IsPermissionDenied(opened.status())) return absl::OkStatus();
  TROUPE_RETURN_IF_ERROR(opened.status());
  OpenFile& file = **opened;
  const int error =
      Perform(FileCall::kSync, [&] { return fsync(file.descriptor_) == 0; });
  if (error != EINVAL && error != EBADF && error != ENOSYS &&
      error != EOPNOTSUPP)
    TROUPE_RETURN_IF_ERROR(FileError(error, "cannot sync " + folder));
  return file.Close();
}

absl::StatusOr<std::unique_ptr<OpenFile>> OpenFile::Open(
    const FileSystem& disk, const std::string& path, int flags, mode_t mode,
    const std::string& name) {
  const std::string& shown = name.empty() ? path : name;
  int descriptor = -1;
  const int error = disk.Perform(FileCall::kOpen, [&] {
    descriptor = open(path.c_str(), flags | O_CLOEXEC, mode);
    return descriptor >= 0;
  });
  const bool reads = (flags & O_ACCMODE) == O_RDONLY;
  if (error != 0)
    return FileError(error, (reads ? "cannot open " : "cannot write ") + shown);
  return std::unique_ptr<OpenFile>(new OpenFile(disk, shown, descriptor));
}

absl::Status OpenFile::Write(absl::string_view bytes) {
  while (!bytes.empty()) {
    const int error = disk_.Perform(FileCall::kWrite, [&] {
      const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
      if (written > 0) bytes.remove_prefix(written);
      return written >= 0;
    });
    if (error != 0 && error != EINTR)
      return FileError(error, "cannot write " + name_);
  }
  return absl::OkStatus();
}

absl::Status OpenFile::Seek(int64_t offset) {
  const auto seek = [&] { return lseek(descriptor_, offset, SEEK_SET) >= 0; };
  return FileError(disk_.Perform(FileCall::kWrite, seek),
                   "cannot write " + name_);
}

absl::Status OpenFile::Sync() {
  const auto sync = [&] { return fsync(descriptor_) == 0; };
  return FileError(disk_.Perform(FileCall::kSync, sync),
                   "cannot write " + name_);
}

absl::Status OpenFile::Close() {
  if (descriptor_ < 0) return absl::OkStatus();
  // The descriptor is gone whatever close returns.
  const int descriptor = std::exchange(descriptor_, -1);
  const auto release = [&] { return close(descriptor) == 0 || errno == EINTR; };
  return FileError(disk_.Perform(FileCall::kClose, release),
                   "cannot close " + name_);
}

absl::StatusOr<bool> OpenFile::TryLock() {
  const int error = disk_.Perform(FileCall::kLock, [&] {
    return flock(descriptor_, LOCK_EX | LOCK_NB) == 0;
  });
  if (error == 0 || error == EWOULDBLOCK || error == EINTR) return error == 0;
  // Not the errno's own code: ENOLCK is UNAVAILABLE, which restarts a job.
  return FailedPrecondition(
      "cannot lock ", name_, ": ", std::strerror(error),
      "; choose a folder on a file system that has locks, or mount this one "
      "with them (NFS: start its lock service, or use local_lock=flock if one "
      "host writes there; Lustre: the option flock)");
}

absl::StatusOr<bool> OpenFile::IsAt(const std::string& path) const {
  struct stat own {};
  struct stat named {};
  const int error = disk_.Perform(FileCall::kLook, [&] {
    return fstat(descriptor_, &own) == 0 && stat(path.c_str(), &named) == 0;
  });
  // On NFS, a file that another host has removed is stale.
  if (MeansAbsent(error) || error == ESTALE) return false;
  if (error != 0) return FileError(error, "cannot look at " + path);
  return own.st_dev == named.st_dev && own.st_ino == named.st_ino;
}

std::string ParentFolder(const std::string& path) {
  const std::filesystem::path parts(path);
  return parts.has_parent_path() ? parts.parent_path().string() : ".";
}

}  // namespace troupe
