#include "runtime/io/crc32c.h"

#include <isa-l/crc.h>

#include <bit>

namespace troupe {

static_assert(std::endian::native == std::endian::little);

Crc32c& Crc32c::Add(absl::string_view bytes) {
  constexpr size_t kMaxChunk = 1 << 30;  // ISA-L counts in an int.
  while (!bytes.empty()) {
    const absl::string_view chunk = bytes.substr(0, kMaxChunk);
    state_ = crc32_iscsi(
        reinterpret_cast<unsigned char*>(const_cast<char*>(chunk.data())),
        static_cast<int>(chunk.size()), state_);
    bytes.remove_prefix(chunk.size());
  }
  return *this;
}

uint32_t Crc32c::Masked() const { return std::rotr(~state_, 15) + 0xa282ead8U; }

absl::Status AddFile(const FileRange& bytes, Crc32c& checksum) {
  return bytes.ForEachPiece([&](absl::string_view piece) {
    checksum.Add(piece);
    return absl::OkStatus();
  });
}

}  // namespace troupe
