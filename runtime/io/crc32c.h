#ifndef TROUPE_RUNTIME_IO_CRC32C_H_
#define TROUPE_RUNTIME_IO_CRC32C_H_

#include <cstdint>

#include "absl/strings/string_view.h"
#include "runtime/device/files/file_range.h"

namespace troupe {

// The bytes of a plain value, which are little-endian wherever Troupe runs.
template <typename T>
absl::string_view BytesOfValue(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

// A running CRC32C. One thread at a time may use it.
class Crc32c {
 public:
  Crc32c& Add(absl::string_view bytes);

  // The checksum as TensorFlow's and LevelDB's files store it.
  uint32_t Masked() const;

 private:
  uint32_t state_ = ~uint32_t{0};
};

absl::Status AddFile(const FileRange& bytes, Crc32c& checksum);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_CRC32C_H_
