#include "runtime/io/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <utility>

#include "runtime/core/status.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr size_t kBufferBytes = 1 << 16;

fs::path FolderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

// Some file systems cannot sync a folder, and there is no more to do on those.
void SyncFolder(const fs::path& folder) {
  const int descriptor =
      open(folder.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECTORY);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

}  // namespace

OutputFile::OutputFile(std::string path)
    : path_(std::move(path)), status_(MakeFolderFor(path_)) {
  if (!status_.ok()) return;
  std::error_code error;
  if (fs::is_other(path_, error) || fs::is_directory(path_, error)) {
    status_ =
        InvalidArgument("cannot write ", path_, ": it is not a regular file");
    return;
  }
  const std::string temporary =
      absl::StrCat(path_, kTemporaryMark, absl::Hex(std::random_device()()));
  descriptor_ =
      open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  Check(descriptor_ >= 0);
  if (status_.ok()) temporary_path_ = temporary;
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_path_.empty()) unlink(temporary_path_.c_str());
}

void OutputFile::Check(bool succeeded) {
  if (succeeded) return;
  const int error = errno;
  status_.Update(absl::ErrnoToStatus(error, "cannot write " + path_));
}

void OutputFile::Write(absl::string_view bytes) {
  if (status_.ok()) Check(WriteFully(descriptor_, bytes));
}

void OutputFile::Append(absl::string_view bytes) {
  size_ += static_cast<int64_t>(bytes.size());
  if (buffer_.size() + bytes.size() > kBufferBytes) {
    Write(buffer_);
    buffer_.clear();
  }
  if (bytes.size() > kBufferBytes) return Write(bytes);
  buffer_.append(bytes.data(), bytes.size());
}

absl::Status OutputFile::Sync() {
  Write(buffer_);
  buffer_.clear();
  if (status_.ok()) Check(fsync(descriptor_) == 0);
  return status_;
}

absl::Status OutputFile::Commit() {
  TROUPE_RETURN_IF_ERROR(Sync());
  status_ = RenameFile(temporary_path_, path_);
  if (status_.ok()) temporary_path_.clear();
  return status_;
}

absl::Status WriteFile(const std::string& path,
                       std::initializer_list<absl::string_view> pieces) {
  OutputFile file(path);
  for (absl::string_view piece : pieces) file.Append(piece);
  return file.Commit();
}

absl::Status MakeFolderFor(const std::string& path) {
  const fs::path folder = FolderOf(path);
  std::error_code error;
  if (fs::create_directories(folder, error)) SyncFolder(folder / "..");
  return absl::ErrnoToStatus(error.value(),
                             "cannot make the folder " + folder.string());
}

absl::Status RenameFile(const std::string& from, const std::string& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) {
    const int error = errno;
    return absl::ErrnoToStatus(
        error, absl::StrCat("cannot rename ", from, " to ", to));
  }
  SyncFolder(FolderOf(to));
  return absl::OkStatus();
}

bool WriteFully(int descriptor, absl::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

}  // namespace troupe
