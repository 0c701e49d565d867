// The data movement behind slices, transposes, tiles, pads and their like.
#ifndef TROUPE_RUNTIME_KERNELS_ARRAY_STRIDED_COPY_H_
#define TROUPE_RUNTIME_KERNELS_ARRAY_STRIDED_COPY_H_

#include <cstdint>

#include "runtime/device/kernel.h"

namespace troupe {

// Where a box of elements lies in a tensor: the box's element (i, j, ...) is
// the tensor's flat element offset + i * strides[0] + j * strides[1] + ...
// Strides may be negative, and zero in a source.
struct Layout {
  Shape strides;
  int64_t offset = 0;
};

// The layout of a whole row-major tensor, whose shape must be a valid one.
Layout DenseLayout(absl::Span<const int64_t> shape);

// Calls `visit` with the position of each element of a box in two layouts, in
// row-major order.
void ForEachInBox(absl::Span<const int64_t> extents, const Layout& first,
                  const Layout& second,
                  absl::FunctionRef<void(int64_t, int64_t)> visit);

// Copies a box of `extents` between tensors of one type. The box must lie
// inside both, and they must not overlap. It fails only if strings do not fit.
absl::Status CopyStrided(const CpuDevice& device,
                         absl::Span<const int64_t> extents, const Tensor& from,
                         const Layout& from_layout, Tensor& to,
                         const Layout& to_layout);

// Sets every element of `to` to the first element of `value`.
absl::Status FillWith(const CpuDevice& device, const Tensor& value, Tensor& to);

// The layout in which a tensor of shape `from` is read to broadcast it to `to`.
absl::StatusOr<Layout> BroadcastLayout(absl::Span<const int64_t> from,
                                       absl::Span<const int64_t> to);

// `tensor` broadcast to `shape`. Shares memory if no element is repeated.
absl::StatusOr<Tensor> Repeated(const KernelContext& context,
                                const Tensor& tensor, const Shape& shape);

// Sets an output, of `shape`, to the elements of a box of `from` in row-major
// order. `extents` and `shape` must have the same product. A large box without
// gaps is shared instead of copied.
absl::Status SetOutputToBox(KernelContext& context, int index,
                            absl::Span<const int64_t> shape,
                            absl::Span<const int64_t> extents,
                            const Tensor& from, const Layout& layout);

// Sets output 0 to a tensor with the input's elements that may be written to:
// the input itself if nobody else can see it.
absl::StatusOr<Tensor*> SetOutputToWritableInput(KernelContext& context,
                                                 int input);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_ARRAY_STRIDED_COPY_H_
