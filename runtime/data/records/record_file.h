// Files whose rows differ in length, and so can be found only by reading those
// before them. One pass makes a small index, by which any range can be read.
// Errors do not name the file.
#ifndef TROUPE_RUNTIME_DATA_RECORDS_RECORD_FILE_H_
#define TROUPE_RUNTIME_DATA_RECORDS_RECORD_FILE_H_

#include <cstdint>
#include <list>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "proto/data.pb.h"
#include "runtime/core/cancellation.h"
#include "runtime/core/mutex.h"
#include "runtime/data/records/byte_stream.h"
#include "runtime/device/files/data_file.h"

namespace troupe {

struct FileRecord {
  absl::string_view bytes;  // Valid until the stream is next used.
  int64_t number = 0;       // From 1, as a user would count.
};

// Tells where a format's records end. Thread-safe.
class RecordFormat {
 public:
  virtual ~RecordFormat() = default;

  // Moves `record` on to the next one that is a row. False at the end.
  virtual absl::StatusOr<bool> Next(ByteStream& stream,
                                    FileRecord& record) const = 0;
};

// Reads all of `file`, whose packing is in `described`, and fills in the rest
// of its index, its rows and its checksum. The rows start at `first_offset`,
// after `records_before` other records. The index is thinned to suit a source
// whose files have `source_bytes` in all, so that its size has a bound.
absl::Status IndexRecords(const DataFile& file, const RecordFormat& format,
                          int64_t first_offset, int64_t records_before,
                          int64_t source_bytes, const StopSignal& stop,
                          pb::SourceFile& described);

// Where the latest reads of a source's files ended, so that the next can go on
// from there. Thread-safe.
class PausedReads {
 public:
  explicit PausedReads(size_t most) : most_(most) {}

 private:
  friend class RecordFile;

  struct Cursor {
    const void* file = nullptr;
    int64_t row = 0;
    int64_t records_before = 0;
    std::unique_ptr<ByteStream> stream;
  };

  // The furthest in the file's rows [first, last]; it has no stream if there is
  // none.
  Cursor Take(const void* file, int64_t first, int64_t last);
  void Put(Cursor cursor);

  const size_t most_;
  Mutex mutex_;
  std::list<Cursor> cursors_ ABSL_GUARDED_BY(mutex_);  // The oldest first.
};

// An indexed file, which is open only while it is read. Thread-safe.
class RecordFile {
 public:
  // The file at `path` had `stamp` when it was found to be the one described.
  // `described` and `paused` must outlive this.
  RecordFile(std::string path, DataFile::Stamp stamp,
             const pb::SourceFile& described,
             std::unique_ptr<const RecordFormat> format, PausedReads& paused);

  // Calls `use` on rows [begin, end), until it fails.
  absl::Status Read(
      int64_t begin, int64_t end, const StopSignal& stop,
      absl::FunctionRef<absl::Status(const FileRecord&)> use) const;

 private:
  absl::StatusOr<PausedReads::Cursor> CursorBefore(int64_t row,
                                                   const DataFile& file) const;

  const std::string path_;
  const DataFile::Stamp stamp_;
  const pb::SourceFile& described_;
  const std::unique_ptr<const RecordFormat> format_;
  PausedReads& paused_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_RECORDS_RECORD_FILE_H_
