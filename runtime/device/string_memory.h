// Counts the characters of strings against a device's memory limit.
//
// A string keeps its characters outside its tensor's buffer, where the
// allocator does not see them. Whatever can make far more characters than it
// reads, by repeating or joining strings, writes through these functions, which
// fail with RESOURCE_EXHAUSTED before the memory is taken. All other outputs of
// kernels are counted once they are made. Tensors that are not from a device's
// allocator have no limit, and are not counted.
#ifndef TROUPE_RUNTIME_DEVICE_STRING_MEMORY_H_
#define TROUPE_RUNTIME_DEVICE_STRING_MEMORY_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "runtime/core/tensor.h"
#include "runtime/device/allocator.h"

namespace troupe {

// The longest string that an op may build. No protobuf could hold a longer one,
// and StringLength could not measure it.
inline constexpr int64_t kMaxStringBytes = (int64_t{1} << 31) - 1;

using StringPieces = absl::Span<const absl::string_view>;
using StringSetter = absl::FunctionRef<void(int64_t index, StringPieces)>;

// Sets element `index` of `strings` to the pieces, joined. None of them may lie
// in that element. After a failure the element is as it was.
absl::Status SetString(Tensor& strings, int64_t index, StringPieces pieces);

// The same for many elements. `each` is called twice, and must name the same
// elements and lengths both times: once to measure, and once to write if there
// is room for all.
absl::Status SetStrings(Tensor& strings,
                        absl::FunctionRef<void(StringSetter)> each);

// As CopyElements, from and to flat positions in tensors of any one type.
absl::Status CopyRange(const Tensor& from, int64_t from_index, Tensor& to,
                       int64_t to_index, int64_t count);

// The longest string that could now be built for `strings`.
int64_t RoomForString(const Tensor& strings);

// Fails if `length` is more than that.
absl::Status CheckRoomForString(const Tensor& strings, int64_t length);

// Counts the characters that were written to a new tensor by other means. Only
// the first call for a buffer looks at them.
absl::Status CountStrings(const Tensor& strings);

// Whether the tensor holds strings that no limit applies to, as a feed may.
// They must be copied before they are changed in place.
inline bool HasUncountedStrings(const Tensor& tensor) {
  return tensor.dtype() == DType::kString && !Allocator::Counts(tensor);
}

// The memory that the elements take, with their characters if they are strings.
int64_t BytesWithCharacters(const Tensor& tensor);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DEVICE_STRING_MEMORY_H_
