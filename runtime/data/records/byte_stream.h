#ifndef TROUPE_RUNTIME_DATA_RECORDS_BYTE_STREAM_H_
#define TROUPE_RUNTIME_DATA_RECORDS_BYTE_STREAM_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "proto/data.pb.h"
#include "runtime/device/files/data_file.h"
#include "runtime/io/crc32c.h"

namespace troupe {

// A file's bytes in order, unpacked if they are packed, through a buffer. For
// one thread at a time. Errors do not name the file.
class ByteStream {
 public:
  // At the start of `file`, which must outlive the stream or its next Pause.
  ByteStream(const DataFile& file, pb::RecordIndex::Packing packing);
  ~ByteStream();
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;

  // Has a new stream add an access point to `index` after each `spacing` of
  // packed bytes, and keep a checksum of the file.
  void Survey(pb::RecordIndex& index, int64_t spacing);
  uint32_t checksum() const { return checksum_.Masked(); }
  int64_t stored_offset() const { return stored_offset_; }  // Read so far.

  // Takes a new stream to an offset, by the nearest of the access points.
  absl::Status Seek(const pb::RecordIndex& index, int64_t offset);

  // The next bytes, which are valid until the buffer grows.
  absl::string_view buffered() const {
    return {buffer_.data() + begin_, end_ - begin_};
  }
  int64_t offset() const { return offset_; }  // Of the first of those.
  void Consume(size_t count) {
    begin_ += count;
    offset_ += static_cast<int64_t>(count);
  }

  // Adds to buffered(), about doubling it if it is long. False at the end.
  absl::StatusOr<bool> Grow();
  // Grows buffered() to `count` bytes. False if the file ends first.
  absl::StatusOr<bool> GrowTo(size_t count);
  // Consumes `count` bytes, or all that are left.
  absl::Status Skip(int64_t count);

  // Between these, the stream needs no file and little memory.
  void Pause();
  void Resume(const DataFile& file) { file_ = &file; }

 private:
  class Inflater;

  // The next of the file's own bytes. Both give how many they have filled.
  absl::StatusOr<size_t> ReadStored(absl::Span<char> to);
  absl::StatusOr<size_t> Unpack(absl::Span<char> to);

  const DataFile* file_;
  std::unique_ptr<Inflater> inflater_;  // Null for a plain file.
  std::string buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  int64_t offset_ = 0;
  int64_t stored_offset_ = 0;
  pb::RecordIndex* surveyed_ = nullptr;
  int64_t spacing_ = 0;
  Crc32c checksum_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_RECORDS_BYTE_STREAM_H_
