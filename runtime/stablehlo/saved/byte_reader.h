#ifndef TROUPE_RUNTIME_STABLEHLO_SAVED_BYTE_READER_H_
#define TROUPE_RUNTIME_STABLEHLO_SAVED_BYTE_READER_H_

#include <bit>
#include <cstddef>
#include <cstdint>

#include "absl/strings/string_view.h"

namespace troupe::saved {

// Reads the primitives of MLIR's bytecode. After a read that fails, every read
// gives zero or nothing, so a caller need only check ok() before it trusts what
// it has read.
class ByteReader {
 public:
  struct Flagged {
    uint64_t number;
    bool flag;
  };

  explicit ByteReader(absl::string_view bytes) : rest_(bytes) {}

  bool ok() const { return ok_; }
  absl::string_view rest() const { return rest_; }

  void Fail() {
    ok_ = false;
    rest_ = {};
  }

  absl::string_view Bytes(uint64_t size) {
    if (size > rest_.size()) {
      Fail();
      return {};
    }
    const absl::string_view bytes = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return bytes;
  }

  // Little-endian, of at most eight bytes.
  uint64_t Fixed(int size) {
    uint64_t number = 0;
    int shift = 0;
    for (const char byte : Bytes(size)) {
      number |= uint64_t{static_cast<uint8_t>(byte)} << shift;
      shift += 8;
    }
    return number;
  }

  // The first byte has a trailing zero bit for each byte that follows it.
  uint64_t Number() {
    const auto first = static_cast<uint8_t>(Fixed(1));
    const int more = std::countr_zero(first);
    if (more == 8) return Fixed(8);
    return (Fixed(more) << 8 | first) >> (more + 1);
  }

  Flagged NumberAndFlag() {
    const uint64_t both = Number();
    return {both >> 1, (both & 1) != 0};
  }

  int64_t SignedNumber() {
    const auto [half, negative] = NumberAndFlag();
    return static_cast<int64_t>(negative ? ~half : half);
  }

  // The length of a list. Its items take a byte or more each, so a false length
  // cannot cause a long loop or a large allocation.
  size_t Count() { return CheckCount(Number()); }
  size_t CheckCount(uint64_t count) {
    if (count > rest_.size()) Fail();
    return ok_ ? count : 0;
  }

  // The item of `table` at an index that was read, or an empty one.
  template <typename Table>
  typename Table::value_type Pick(const Table& table, uint64_t index) {
    if (index >= table.size()) Fail();
    return ok_ ? table[index] : typename Table::value_type{};
  }
  template <typename Table>
  typename Table::value_type Pick(const Table& table) {
    return Pick(table, Number());
  }

 private:
  absl::string_view rest_;
  bool ok_ = true;
};

}  // namespace troupe::saved

#endif  // TROUPE_RUNTIME_STABLEHLO_SAVED_BYTE_READER_H_
