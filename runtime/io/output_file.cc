#include "runtime/io/output_file.h"

#include <fcntl.h>

#include <random>
#include <utility>

#include "runtime/core/status.h"
#include "runtime/device/files/file_range.h"

namespace troupe {
namespace {

constexpr size_t kBufferBytes = 1 << 16;

// Also makes the folder for it.
absl::StatusOr<std::string> TemporaryPathFor(const std::string& path,
                                             const FileSystem& disk) {
  TROUPE_RETURN_IF_ERROR(disk.MakeFolder(ParentFolder(path)));
  return absl::StrCat(path, OutputFile::kTemporaryMark,
                      absl::Hex(std::random_device()()));
}

// The link is still there after a failure, and also after a rename between two
// names of one file, which does nothing.
absl::Status RenameLink(const std::string& temporary, const std::string& path,
                        const FileSystem& disk) {
  absl::Status status = disk.Rename(temporary, path);
  status.Update(disk.Remove(temporary));
  return status;
}

}  // namespace

OutputFile::OutputFile(std::string path, const FileSystem& disk, mode_t mode)
    : disk_(disk), path_(std::move(path)) {
  status_ = Open(mode);
}

OutputFile::~OutputFile() {
  file_.reset();
  if (!temporary_path_.empty())
    disk_.WarnIfFailed(disk_.Remove(temporary_path_));
}

absl::Status OutputFile::Open(mode_t mode) {
  TROUPE_ASSIGN_OR_RETURN(const std::string temporary,
                          TemporaryPathFor(path_, disk_));
  TROUPE_ASSIGN_OR_RETURN(const FileKind kind, disk_.KindOf(path_));
  if (kind != FileKind::kAbsent && kind != FileKind::kFile)
    return InvalidArgument("cannot write ", path_,
                           ": it is not a regular file");
  TROUPE_ASSIGN_OR_RETURN(
      file_, OpenFile::Open(disk_, temporary, O_WRONLY | O_CREAT | O_EXCL, mode,
                            path_));
  temporary_path_ = temporary;
  return absl::OkStatus();
}

void OutputFile::Write(absl::string_view bytes) {
  if (status_.ok()) status_ = file_->Write(bytes);
}

void OutputFile::Flush() {
  Write(buffer_);
  buffer_.clear();
}

void OutputFile::Append(absl::string_view bytes) {
  position_ += static_cast<int64_t>(bytes.size());
  if (buffer_.size() + bytes.size() > kBufferBytes) Flush();
  if (bytes.size() > kBufferBytes) return Write(bytes);
  buffer_.append(bytes.data(), bytes.size());
}

void OutputFile::Seek(int64_t position) {
  Flush();
  position_ = position;
  if (status_.ok()) status_ = file_->Seek(position);
}

absl::Status OutputFile::Finish() {
  if (file_ == nullptr) return status_;
  Flush();
  if (status_.ok()) status_ = file_->Sync();
  status_.Update(std::exchange(file_, nullptr)->Close());
  return status_;
}

absl::Status OutputFile::Commit() {
  TROUPE_RETURN_IF_ERROR(Finish());
  status_ = disk_.Rename(temporary_path_, path_);
  if (status_.ok()) temporary_path_.clear();
  return status_;
}

absl::Status WriteFile(const std::string& path,
                       std::initializer_list<absl::string_view> pieces,
                       const FileSystem& disk) {
  OutputFile file(path, disk);
  for (absl::string_view piece : pieces) file.Append(piece);
  return file.Commit();
}

absl::Status WriteCopy(const std::string& path, const FileRange& contents,
                       const FileSystem& disk) {
  OutputFile file(path, disk);
  TROUPE_RETURN_IF_ERROR(contents.ForEachPiece([&](absl::string_view piece) {
    file.Append(piece);
    return file.status();
  }));
  return file.Commit();
}

absl::Status ReplaceWithCopy(const std::string& path, const std::string& from,
                             const FileSystem& disk) {
  TROUPE_ASSIGN_OR_RETURN(const std::string temporary,
                          TemporaryPathFor(path, disk));
  TROUPE_ASSIGN_OR_RETURN(const bool linked, disk.HardLink(from, temporary));
  if (linked) return RenameLink(temporary, path, disk);
  TROUPE_ASSIGN_OR_RETURN(const FileRange bytes, FileRange::Open(from));
  return WriteCopy(path, bytes, disk);
}

absl::Status ReplaceWithLink(const std::string& path, const std::string& target,
                             const FileSystem& disk) {
  TROUPE_ASSIGN_OR_RETURN(const std::string temporary,
                          TemporaryPathFor(path, disk));
  TROUPE_ASSIGN_OR_RETURN(const bool linked,
                          disk.SymbolicLink(target, temporary));
  if (linked) return RenameLink(temporary, path, disk);
  return Unimplemented("cannot make the link ", path,
                       "; choose a folder on a file system that has links");
}

}  // namespace troupe
