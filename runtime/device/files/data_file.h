#ifndef TROUPE_RUNTIME_DATA_RECORDS_DATA_FILE_H_
#define TROUPE_RUNTIME_DATA_RECORDS_DATA_FILE_H_

#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "proto/data.pb.h"
#include "runtime/core/cancellation.h"

namespace troupe {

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

  absl::StatusOr<uint32_t> Checksum(int64_t begin, int64_t end,
                                    const StopSignal& stop) const;

  // Fails unless the file has that stamp now. Call it after reading.
  absl::Status CheckUnchanged(const Stamp& stamp) const;
  // Fails unless this is the file that was described, or a copy of it.
  absl::Status CheckIs(const pb::SourceFile& described,
                       const StopSignal& stop) const;

 private:
  absl::StatusOr<Stamp> StampNow() const;

  int descriptor_ = -1;
  Stamp stamp_;
};

// The error for a file that is no longer what a job took it for.
absl::Status FileHasChanged();

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_RECORDS_DATA_FILE_H_
