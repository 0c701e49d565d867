#include "runtime/data/records/described_file.h"

#include <algorithm>
#include <string>

#include "runtime/core/status.h"
#include "runtime/io/crc32c.h"

namespace troupe {

absl::StatusOr<uint32_t> ChecksumOfBytes(const DataFile& file, int64_t begin,
                                         int64_t end, const StopSignal& stop) {
  constexpr int64_t kChunkBytes = 256 << 10;
  Crc32c checksum;
  std::string chunk;
  for (; begin >= 0 && begin < end; begin += std::ssize(chunk)) {
    TROUPE_RETURN_IF_ERROR(stop.Check());
    chunk.resize(std::min(kChunkBytes, end - begin));
    TROUPE_RETURN_IF_ERROR(file.Read(begin, absl::MakeSpan(chunk)));
    checksum.Add(chunk);
  }
  return checksum.Masked();
}

absl::Status CheckIsDescribed(const DataFile& file,
                              const pb::SourceFile& described,
                              const StopSignal& stop) {
  if (file.stamp().bytes != described.bytes()) return FileHasChanged();
  if (file.stamp().modified_ns == described.modified_ns())
    return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(const uint32_t checksum,
                          ChecksumOfBytes(file, described.checked_begin(),
                                          described.checked_end(), stop));
  return checksum == described.checksum() ? absl::OkStatus() : FileHasChanged();
}

}  // namespace troupe
