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
  Shape extents;  // These three have an item for each axis of the tensor.
  Shape begin;
  Shape steps;
  Layout layout;
  Shape shape;  // Of the result: with new axes and without shrunk ones.
};

// Applies a slice to a valid shape.
absl::StatusOr<ResolvedSlice> ResolveStridedSlice(const Tensor& begin,
                                                  const Tensor& end,
                                                  const Tensor& strides,
                                                  const SliceMasks& masks,
                                                  const Shape& shape);
// The same, for the slice in inputs 1 to 3.
inline absl::StatusOr<ResolvedSlice> ResolveStridedSlice(
    const KernelContext& context, const SliceMasks& masks, const Shape& shape) {
  return ResolveStridedSlice(context.input(1), context.input(2),
                             context.input(3), masks, shape);
}

// Broadcasts input 4 into the slice of `target` that inputs 1 to 3 pick.
// `target` must be writable. After an error it is unchanged.
absl::Status AssignStridedSlice(const KernelContext& context,
                                const SliceMasks& masks, Tensor& target);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_ARRAY_STRIDED_SLICE_H_
