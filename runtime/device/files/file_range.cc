#include "runtime/device/files/file_range.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "runtime/core/byte_count.h"
#include "runtime/core/status.h"
#include "runtime/device/files/data_file.h"
#include "runtime/device/machine.h"

namespace troupe {

struct FileRange::File {
  std::string path;
  DataFile::Stamp stamp;
  std::optional<DataFile> open;
};

absl::StatusOr<FileRange> FileRange::Open(const std::string& path) {
  TROUPE_ASSIGN_OR_RETURN(DataFile file, DataFile::Open(path));
  FileRange range;
  range.size_ = file.bytes();
  range.file_ =
      std::make_shared<File>(File{path, file.stamp(), std::move(file)});
  return range;
}

FileRange::FileRange(Tensor bytes)
    : memory_(bytes.raw()), owner_(std::move(bytes)), size_(owner_.size()) {}

FileRange::FileRange(absl::string_view bytes)
    : memory_(bytes.data()), size_(std::ssize(bytes)) {}

FileRange FileRange::Part(int64_t begin, int64_t end) const {
  begin = std::clamp<int64_t>(begin, 0, size_);
  FileRange part = *this;
  part.size_ = std::clamp(end, begin, size_) - begin;
  if (file_ != nullptr) {
    part.offset_ += begin;
  } else {
    part.memory_ += begin;
  }
  return part;
}

FileRange FileRange::Closed() const {
  FileRange closed = *this;
  if (file_ != nullptr)
    closed.file_ = std::make_shared<File>(File{file_->path, file_->stamp});
  return closed;
}

absl::Status FileRange::ReadInto(int64_t offset, absl::Span<char> to) const {
  if (offset < 0 || std::ssize(to) > size_ - offset)
    return Internal("a read goes past the end of a file's range");
  if (file_ == nullptr) {
    std::copy_n(memory_ + offset, to.size(), to.data());
    return absl::OkStatus();
  }
  const auto read_from = [&](const DataFile& file) {
    absl::Status status = file.Read(offset_ + offset, to);
    status.Update(file.CheckUnchanged(file_->stamp));
    return Annotate(status, file_->path);
  };
  if (file_->open) return read_from(*file_->open);
  TROUPE_ASSIGN_OR_RETURN(const DataFile file, DataFile::Open(file_->path));
  return read_from(file);
}

absl::Status FileRange::CheckFitsInMemory() const {
  if (file_ == nullptr || size_ <= AvailableMemory()) return absl::OkStatus();
  return ResourceExhausted(file_->path, ": reading it takes ", ByteCount(size_),
                           ", and this process may use only ",
                           ByteCount(AvailableMemory()), " of memory");
}

absl::StatusOr<Tensor> FileRange::Read() const {
  if (owner_.has_value()) {
    const int64_t begin = memory_ - owner_.raw();
    return owner_.Rows(begin, begin + size_);
  }
  if (file_ == nullptr) return Tensor::Borrow(DType::kUint8, {size_}, memory_);
  TROUPE_RETURN_IF_ERROR(CheckFitsInMemory());
  absl::StatusOr<Tensor> bytes = Tensor::Allocate(DType::kUint8, {size_});
  TROUPE_RETURN_IF_ERROR(Annotate(bytes.status(), file_->path));
  TROUPE_RETURN_IF_ERROR(ReadInto(0, {bytes->raw(), bytes->bytes()}));
  return bytes;
}

absl::StatusOr<std::string> FileRange::Text() const {
  TROUPE_RETURN_IF_ERROR(CheckFitsInMemory());
  std::string text(size_, '\0');
  TROUPE_RETURN_IF_ERROR(ReadInto(0, absl::MakeSpan(text)));
  return text;
}

absl::Status FileRange::ForEachPiece(
    absl::FunctionRef<absl::Status(absl::string_view)> use) const {
  constexpr int64_t kCachedBytes = 256 << 10;
  std::string piece;
  for (int64_t begin = 0; begin < size_; begin += kCachedBytes) {
    piece.resize(std::min(kCachedBytes, size_ - begin));
    TROUPE_RETURN_IF_ERROR(ReadInto(begin, absl::MakeSpan(piece)));
    TROUPE_RETURN_IF_ERROR(use(piece));
  }
  return absl::OkStatus();
}

absl::StatusOr<absl::string_view> FileWindow::At(int64_t offset,
                                                 int64_t count) {
  constexpr int64_t kLeastReadBytes = 16 << 10;
  offset = std::min(offset, range_.size());
  const int64_t left = range_.size() - offset;
  count = std::min(count, left);
  if (offset < start_ || offset + count > start_ + std::ssize(bytes_)) {
    start_ = offset;
    bytes_.resize(std::min(std::max(count, kLeastReadBytes), left));
    if (absl::Status read = range_.ReadInto(offset, absl::MakeSpan(bytes_));
        !read.ok()) {
      bytes_.clear();
      return read;
    }
  }
  return absl::string_view(bytes_).substr(offset - start_, count);
}

absl::StatusOr<Tensor> ReadWholeFile(const std::string& path) {
  TROUPE_ASSIGN_OR_RETURN(const FileRange file, FileRange::Open(path));
  return file.Read();
}

}  // namespace troupe
