#ifndef TROUPE_RUNTIME_IO_CHECKPOINT_TENSOR_SLICE_H_
#define TROUPE_RUNTIME_IO_CHECKPOINT_TENSOR_SLICE_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "runtime/core/shape.h"

namespace troupe {

// A box within a larger tensor: one part of a partitioned variable.
struct TensorSlice {
  static constexpr int64_t kWholeAxis = -1;  // A length; its start is 0.

  static TensorSlice Whole(const Shape& full_shape);

  // Reads the notation of SaveV2 and RestoreV2. "10 4 2,3:-" is the three rows
  // from row 2, with all their columns, of a 10 by 4 matrix.
  static absl::StatusOr<TensorSlice> Parse(absl::string_view text);
  // The same, but that no text means the whole of a tensor of `shape`.
  static absl::StatusOr<TensorSlice> ParseOrWhole(absl::string_view text,
                                                  const Shape& shape) {
    return text.empty() ? Whole(shape) : Parse(text);
  }

  // The rest of this struct and its users need this to hold.
  bool IsWithinBounds() const;

  Shape shape() const;
  bool IsWhole() const { return shape() == full_shape; }

  // What this shares with another slice of the same tensor; it may be empty.
  TensorSlice Intersect(const TensorSlice& other) const;

  Shape full_shape;
  Shape starts;
  Shape lengths;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_CHECKPOINT_TENSOR_SLICE_H_
