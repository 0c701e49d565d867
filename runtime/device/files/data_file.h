#ifndef TROUPE_RUNTIME_DEVICE_FILES_DATA_FILE_H_
#define TROUPE_RUNTIME_DEVICE_FILES_DATA_FILE_H_

#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace troupe {

// The status for a file operation's errno, which is OK for 0. Only a path that
// does not exist is NOT_FOUND, so that no other failure is taken for that.
absl::Status FileError(int error, const std::string& context);

// A file of data, open for reading. It is read rather than mapped, so that it
// takes none of the process's memory, and cannot crash it by shrinking.
// Thread-safe. Only the errors of Open name the file.
class DataFile {
 public:
  // What changes when a file is written.
  struct Stamp {
    bool operator==(const Stamp&) const = default;

    int64_t bytes = 0;
    int64_t modified_ns = 0;
  };

  static absl::StatusOr<DataFile> Open(const std::string& path);

  DataFile() = default;
  DataFile(DataFile&& other) noexcept { *this = std::move(other); }
  DataFile& operator=(DataFile&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    stamp_ = other.stamp_;
    return *this;
  }
  ~DataFile();

  const Stamp& stamp() const { return stamp_; }  // When it was opened.
  int64_t bytes() const { return stamp_.bytes; }

  // Fills `to`, or fails.
  absl::Status Read(int64_t offset, absl::Span<char> to) const;
  // The same, but false if that would wait for the disk, which is then set to
  // fetch the bytes.
  bool ReadIfCached(int64_t offset, absl::Span<char> to) const;
  // The first `most` bytes, or all.
  absl::StatusOr<std::string> ReadStart(int64_t most) const;

  // Fails unless the file has that stamp now. Call it after reading.
  absl::Status CheckUnchanged(const Stamp& stamp) const;

 private:
  absl::StatusOr<Stamp> StampNow() const;

  int descriptor_ = -1;
  Stamp stamp_;
};

// The error for a file that is no longer what it was taken for.
absl::Status FileHasChanged();

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DEVICE_FILES_DATA_FILE_H_
