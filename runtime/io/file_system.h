// The layer through which Troupe lists, locks and changes files.
#ifndef TROUPE_RUNTIME_IO_FILE_SYSTEM_H_
#define TROUPE_RUNTIME_IO_FILE_SYSTEM_H_

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace troupe {

enum class FileKind { kAbsent, kFile, kFolder, kLink, kOther };

// The system calls that a FileSystem makes.
enum class FileCall {
  kClose,
  kHardLink,
  kList,
  kLock,
  kLook,
  kMakeFolder,
  kOpen,
  kRemove,
  kRename,
  kSymbolicLink,
  kSync,
  kWrite
};

// This machine's files. Every error names its path, and a path counts as absent
// only when the system says that there is no such thing, never because the
// question failed. Each system call goes through Perform, which tests override
// to fail or stop at any point. Holds no state, and so is thread-safe.
class FileSystem {
 public:
  static const FileSystem& Local();

  virtual ~FileSystem() = default;

  // KindOf and Exists follow a link, so one that leads nowhere is absent.
  absl::StatusOr<FileKind> KindOf(const std::string& path) const;
  absl::StatusOr<FileKind> KindOfEntry(const std::string& path) const;
  absl::StatusOr<bool> Exists(const std::string& path) const;

  // The absolute path, without links, of something that exists.
  absl::StatusOr<std::string> Canonical(const std::string& path) const;
  // What a symbolic link holds; empty if `path` is anything else, or absent.
  absl::StatusOr<std::string> ReadLink(const std::string& path) const;

  // The names in a folder, sorted. Where there is no folder, List fails and
  // ListIfPresent gives none.
  absl::StatusOr<std::vector<std::string>> List(
      const std::string& folder) const;
  absl::StatusOr<std::vector<std::string>> ListIfPresent(
      const std::string& folder) const;
  // All but the folders at any depth below `folder`, if there is one, relative
  // to it. Links below it are listed and not followed.
  absl::StatusOr<std::vector<std::string>> ListTree(
      const std::string& folder) const;

  // The changes that these make are on disk when they return.

  // Also makes those above it that are missing.
  absl::Status MakeFolder(const std::string& path, mode_t mode = 0777) const;
  absl::Status Rename(const std::string& from, const std::string& to) const;

  // The changes that these make are on disk after the next SyncFolder.

  // Both give false if the file system cannot make such a link. A hard link is
  // to the file that `from` leads to.
  absl::StatusOr<bool> HardLink(const std::string& from,
                                const std::string& to) const;
  absl::StatusOr<bool> SymbolicLink(const std::string& target,
                                    const std::string& path) const;
  // Remove takes a file, a link or an empty folder. Neither follows a link, nor
  // minds if there is nothing to remove.
  absl::Status Remove(const std::string& path) const;
  absl::Status RemoveTree(const std::string& path) const;

  absl::Status SyncFolder(const std::string& folder) const;

  // For a failure that has no caller to hear of it, or that must not end the
  // work, as in a destructor or in a log. It goes to the standard error.
  void WarnIfFailed(const absl::Status& status) const {
    if (!status.ok()) Warn(status);
  }

 protected:
  // `system_call` returns whether it succeeded, and sets errno if not. The
  // result is 0, or that errno.
  virtual int Perform(FileCall call,
                      absl::FunctionRef<bool()> system_call) const;
  virtual void Warn(const absl::Status& status) const;

 private:
  friend class OpenFile;

  absl::StatusOr<FileKind> Look(const std::string& path, int flags) const;
};

// An open file or folder of a FileSystem, which must outlive it. One thread at
// a time may use it.
class OpenFile {
 public:
  // `flags` and `mode` are those of open. Errors call the file `name`, or by
  // its path if that is empty.
  static absl::StatusOr<std::unique_ptr<OpenFile>> Open(
      const FileSystem& disk, const std::string& path, int flags,
      mode_t mode = 0666, const std::string& name = "");

  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { disk_.WarnIfFailed(Close()); }

  absl::Status Write(absl::string_view bytes);
  absl::Status Seek(int64_t offset);
  absl::Status Sync();
  // A network file system may report a failed write only here.
  absl::Status Close();

  // Takes the exclusive lock, until Close. False if another holds it.
  absl::StatusOr<bool> TryLock();
  // Whether `path` names this very file.
  absl::StatusOr<bool> IsAt(const std::string& path) const;

 private:
  friend class FileSystem;

  OpenFile(const FileSystem& disk, std::string name, int descriptor)
      : disk_(disk), name_(std::move(name)), descriptor_(descriptor) {}

  const FileSystem& disk_;
  const std::string name_;
  int descriptor_;
};

// The folder that holds `path`, which is "." for a bare name.
std::string ParentFolder(const std::string& path);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_FILE_SYSTEM_H_
