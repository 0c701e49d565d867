// Python's slicing, as the StridedSlice family of ops encodes it.
#ifndef TROUPE_RUNTIME_KERNELS_ARRAY_STRIDED_SLICE_H_
#define TROUPE_RUNTIME_KERNELS_ARRAY_STRIDED_SLICE_H_

#include <cstdint>

#include "runtime/device/kernel.h"
#include "runtime/kernels/array/strided_copy.h"

namespace troupe {

// The five mask attributes. Bit i speaks of element i of begin, end and
// strides.
struct SliceMasks {
  explicit SliceMasks(const Attributes& attrs);

  uint32_t begin;
  uint32_t end;
  uint32_t ellipsis;
  uint32_t new_axis;
  uint32_t shrink_axis;
};

// The part of a tensor that a slice picks.
struct ResolvedSlice {
  Shape extents;  // One for each axis of the tensor.
  Layout layout;
  Shape shape;  // Of the result: with new axes and without shrunk ones.
};

// Applies the slice in inputs 1 to 3 (begin, end and strides) to a valid shape.
absl::StatusOr<ResolvedSlice> ResolveStridedSlice(const KernelContext& context,
                                                  const SliceMasks& masks,
                                                  const Shape& shape);

// Broadcasts input 4 into the slice of `target` that inputs 1 to 3 pick.
// `target` must be writable. After an error it is unchanged.
absl::Status AssignStridedSlice(const KernelContext& context,
                                const SliceMasks& masks, Tensor& target);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_ARRAY_STRIDED_SLICE_H_
