#include "runtime/device/string_memory.h"

#include <algorithm>
#include <new>
#include <string>

#include "runtime/core/block.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

// So many characters lie within the string object itself.
size_t InlineCapacity() { return std::string().capacity(); }

// The final null, and what malloc adds to a request.
constexpr int64_t kHeapOverhead = 16;

int64_t HeapBytes(size_t capacity) {
  return capacity > InlineCapacity()
             ? static_cast<int64_t>(capacity) + kHeapOverhead
             : 0;
}

// A new string that outgrows its object at least doubles its capacity.
size_t CapacityFor(size_t length) {
  return std::max(length, 2 * InlineCapacity());
}

// The further memory that `text` needs to hold `length` characters.
int64_t GrowthTo(const std::string& text, size_t length) {
  if (length <= text.capacity()) return 0;
  return HeapBytes(CapacityFor(length)) - HeapBytes(text.capacity());
}

int64_t JoinedLength(StringPieces pieces) {
  int64_t length = 0;
  for (const absl::string_view piece : pieces) length += std::ssize(piece);
  return length;
}

absl::Status CheckStringLength(int64_t length) {
  if (length <= kMaxStringBytes) return absl::OkStatus();
  return ResourceExhausted("a string of ", length,
                           " bytes is over the limit of 2 GiB; keep the text "
                           "in several strings");
}

absl::Status NoRoomForStrings(int64_t bytes, int64_t room) {
  return ResourceExhausted("out of memory for ", bytes,
                           " bytes of strings: only ", room,
                           " are left; use fewer or shorter strings, or raise "
                           "the memory limit");
}

absl::Status CheckRoomForCharacters(const Tensor& strings, int64_t bytes) {
  const int64_t room = Allocator::RoomBeside(strings);
  return bytes <= room ? absl::OkStatus() : NoRoomForStrings(bytes, room);
}

absl::Status ChargeCharacters(const Tensor& strings, int64_t bytes) {
  if (Allocator::Charge(strings, bytes)) return absl::OkStatus();
  return NoRoomForStrings(bytes, Allocator::RoomBeside(strings));
}

// Replaces `text` by an empty string with a capacity for `length` characters.
absl::Status Enlarge(const Tensor& strings, std::string& text, size_t length) {
  const int64_t growth = GrowthTo(text, length);
  TROUPE_RETURN_IF_ERROR(ChargeCharacters(strings, growth));
  try {
    std::string larger;
    larger.reserve(CapacityFor(length));
    text.swap(larger);
  } catch (const std::bad_alloc&) {
    Allocator::Charge(strings, -growth);
    return ResourceExhausted("out of memory for a string of ", length,
                             " bytes");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SetString(Tensor& strings, int64_t index, StringPieces pieces) {
  std::string& text = strings.data<std::string>()[index];
  const int64_t length = JoinedLength(pieces);
  // A longer string that came from a file or a feed may still be copied.
  if (pieces.size() > 1) TROUPE_RETURN_IF_ERROR(CheckStringLength(length));
  if (static_cast<size_t>(length) > text.capacity())
    TROUPE_RETURN_IF_ERROR(Enlarge(strings, text, length));
  text.clear();
  for (const absl::string_view piece : pieces)
    text.append(piece.data(), piece.size());
  return absl::OkStatus();
}

absl::Status SetStrings(Tensor& strings,
                        absl::FunctionRef<void(StringSetter)> each) {
  constexpr int64_t kMoreThanAnyMemory = int64_t{1} << 60;
  int64_t growth = 0;
  each([&](int64_t index, StringPieces pieces) {
    const std::string& text = strings.data<std::string>()[index];
    growth = std::min(growth + GrowthTo(text, JoinedLength(pieces)),
                      kMoreThanAnyMemory);
  });
  absl::Status status;
  if (growth > 0) status = CheckRoomForCharacters(strings, growth);
  if (!status.ok()) return status;
  each([&](int64_t index, StringPieces pieces) {
    if (status.ok()) status = SetString(strings, index, pieces);
  });
  return status;
}

absl::Status CopyRange(const Tensor& from, int64_t from_index, Tensor& to,
                       int64_t to_index, int64_t count) {
  if (to.dtype() == DType::kString) [[unlikely]] {
    return SetStrings(to, [&](StringSetter set) {
      for (int64_t i = 0; i < count; ++i)
        set(to_index + i, {from.data<std::string>()[from_index + i]});
    });
  }
  const size_t size = ElementSize(to.dtype());
  CopyElements(to.dtype(), from.raw() + from_index * size,
               to.raw() + to_index * size, count);
  return absl::OkStatus();
}

int64_t RoomForString(const Tensor& strings) {
  return std::min(Allocator::RoomBeside(strings), kMaxStringBytes);
}

absl::Status CheckRoomForString(const Tensor& strings, int64_t length) {
  TROUPE_RETURN_IF_ERROR(CheckStringLength(length));
  return CheckRoomForCharacters(strings, length);
}

absl::Status CountStrings(const Tensor& strings) {
  if (!Allocator::Counts(strings)) return absl::OkStatus();
  auto& block = static_cast<Block&>(*strings.buffer());
  if (block.characters_are_counted.exchange(true)) return absl::OkStatus();
  int64_t bytes = 0;
  for (const std::string& text :
       absl::MakeSpan(static_cast<std::string*>(block.data()), block.count))
    bytes += HeapBytes(text.capacity());
  return ChargeCharacters(strings, bytes - block.charged);
}

int64_t BytesWithCharacters(const Tensor& tensor) {
  auto bytes = static_cast<int64_t>(tensor.bytes());
  if (tensor.dtype() != DType::kString) return bytes;
  for (const std::string& text : tensor.flat<std::string>())
    bytes += std::ssize(text);
  return bytes;
}

}  // namespace troupe
