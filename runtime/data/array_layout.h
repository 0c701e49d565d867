#ifndef TROUPE_RUNTIME_DATA_ARRAY_LAYOUT_H_
#define TROUPE_RUNTIME_DATA_ARRAY_LAYOUT_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "runtime/core/tensor.h"

namespace troupe {

// How a file stores an array, as its header tells.
struct ArrayLayout {
  DType dtype = DType::kInvalid;
  Shape shape;
  int64_t offset = 0;      // Of the first element in the file.
  int64_t item_bytes = 0;  // Strings are padded to this with nulls.
  bool is_utf32 = false;
  bool big_endian = false;
  bool column_major = false;
};

// The array in `file`, a uint8 vector that must end where the array does. It is
// a view of the file where it can be.
absl::StatusOr<Tensor> DecodeArray(const Tensor& file,
                                   const ArrayLayout& layout);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_ARRAY_LAYOUT_H_
