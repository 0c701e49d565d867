#include "runtime/data/records/tfrecord.h"

#include <cstring>

#include "runtime/core/status.h"
#include "runtime/io/crc32c.h"

namespace troupe {
namespace {

constexpr size_t kLengthBytes = 8;
constexpr size_t kChecksumBytes = 4;
constexpr size_t kRecordHeaderBytes = kLengthBytes + kChecksumBytes;
constexpr uint64_t kMostRecordBytes = uint64_t{1} << 30;

// Whether the first `count` bytes are followed by their checksum.
bool IsChecked(absl::string_view bytes, size_t count) {
  return bytes.substr(count, kChecksumBytes) ==
         BytesOfValue(Crc32c().Add(bytes.substr(0, count)).Masked());
}

absl::StatusOr<bool> TakeTfRecord(ByteStream& stream,
                                  absl::string_view& bytes) {
  const auto cut_short = [] {
    return DataLoss(
        "the file ends within this record; was it cut short, or is it still "
        "being written?");
  };
  TROUPE_ASSIGN_OR_RETURN(const bool has_header,
                          stream.GrowTo(kRecordHeaderBytes));
  if (stream.buffered().empty()) return false;
  if (!has_header) return cut_short();
  if (!IsChecked(stream.buffered(), kLengthBytes))
    return DataLoss("it is damaged: its length does not match its checksum");
  uint64_t length = 0;
  std::memcpy(&length, stream.buffered().data(), kLengthBytes);
  if (length > kMostRecordBytes)
    return ResourceExhausted("it claims ", length,
                             " bytes, and a record may have at most 1 GiB");
  const size_t whole = kRecordHeaderBytes + length + kChecksumBytes;
  TROUPE_ASSIGN_OR_RETURN(const bool is_whole, stream.GrowTo(whole));
  if (!is_whole) return cut_short();
  const absl::string_view rest = stream.buffered().substr(kRecordHeaderBytes);
  if (!IsChecked(rest, length))
    return DataLoss("it is damaged: its bytes do not match their checksum");
  bytes = rest.substr(0, length);
  stream.Consume(whole);
  return true;
}

}  // namespace

bool TfRecordFormat::Starts(absl::string_view bytes) {
  return bytes.size() >= kRecordHeaderBytes && IsChecked(bytes, kLengthBytes);
}

absl::StatusOr<bool> TfRecordFormat::Next(ByteStream& stream,
                                          FileRecord& record) const {
  ++record.number;
  absl::StatusOr<bool> taken = TakeTfRecord(stream, record.bytes);
  if (taken.ok()) return taken;
  return Annotate(taken.status(), absl::StrCat("record ", record.number));
}

}  // namespace troupe
