// Reading files without mapping them. A mapped file that shrinks, or vanishes
// from a network file system, ends the process with SIGBUS, and one that is
// overwritten changes under its reader.
#ifndef TROUPE_RUNTIME_DEVICE_FILES_FILE_RANGE_H_
#define TROUPE_RUNTIME_DEVICE_FILES_FILE_RANGE_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "runtime/core/tensor.h"

namespace troupe {

// Some bytes of a file as it was when opened, or of a copy in memory. Copies
// are cheap, and keep the file open, so that it may be replaced or removed.
// Once it has been written to, every read fails. Errors name the file.
// Thread-safe.
class FileRange {
 public:
  // All of a file. A missing one is NOT_FOUND.
  static absl::StatusOr<FileRange> Open(const std::string& path);

  FileRange() = default;
  // Of a uint8 vector that does not change.
  explicit FileRange(Tensor bytes);
  // Of bytes that outlive it and its copies.
  explicit FileRange(absl::string_view bytes);

  int64_t size() const { return size_; }

  // The bytes [begin, end), as far as there are any.
  FileRange Part(int64_t begin, int64_t end) const;

  // The same bytes without an open file, of which a process may have only so
  // many. Each read opens the path again.
  FileRange Closed() const;

  // Fills `to` from `offset` on, which must leave enough.
  absl::Status ReadInto(int64_t offset, absl::Span<char> to) const;

  // All, as a uint8 vector that nobody may write to, or as a string. More than
  // the process may use of memory is RESOURCE_EXHAUSTED.
  absl::StatusOr<Tensor> Read() const;
  absl::StatusOr<std::string> Text() const;

  // Calls `use` on one piece after another, until one fails.
  absl::Status ForEachPiece(
      absl::FunctionRef<absl::Status(absl::string_view)> use) const;

 private:
  struct File;

  absl::Status CheckFitsInMemory() const;

  std::shared_ptr<const File> file_;  // Null for bytes in memory.
  int64_t offset_ = 0;                // In the file.
  const char* memory_ = nullptr;
  Tensor owner_;  // Of `memory_`, if it has one.
  int64_t size_ = 0;
};

// For many small reads near each other. One thread at a time may use it.
class FileWindow {
 public:
  explicit FileWindow(FileRange range) : range_(std::move(range)) {}

  // The `count` bytes from `offset` on, as far as there are any. They last
  // until the next call.
  absl::StatusOr<absl::string_view> At(int64_t offset, int64_t count);

 private:
  FileRange range_;
  int64_t start_ = 0;  // Of `bytes_`.
  std::string bytes_;
};

// All of a file, as FileRange::Read gives it.
absl::StatusOr<Tensor> ReadWholeFile(const std::string& path);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DEVICE_FILES_FILE_RANGE_H_
