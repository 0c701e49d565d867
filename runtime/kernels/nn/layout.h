// Rearranging a kernel's operands into the order that its loops want.
#ifndef TROUPE_RUNTIME_KERNELS_NN_LAYOUT_H_
#define TROUPE_RUNTIME_KERNELS_NN_LAYOUT_H_

#include "runtime/core/kernel.h"

namespace troupe {

// The dense tensor of `shape` whose element at an index is the element of
// `tensor` at the sum of index times `strides`. Shares memory if it can.
absl::StatusOr<Tensor> Restrided(const KernelContext& context,
                                 const Tensor& tensor, const Shape& shape,
                                 const Shape& strides);

// The shape that `a` and `b` broadcast to.
absl::StatusOr<Shape> CommonShape(absl::Span<const int64_t> a,
                                  absl::Span<const int64_t> b);

// Strides by which an array of `shape` is read as if it had the larger `rank`
// and were repeated along its axes of size one.
Shape RepeatingStrides(absl::Span<const int64_t> shape, size_t rank);

// `tensor` repeated to `shape`, to which it must broadcast.
absl::StatusOr<Tensor> Repeated(const KernelContext& context,
                                const Tensor& tensor, const Shape& shape);

// The order of an image's axes. Kernels compute with channels last and convert
// at their edges. Ranks are at least two.
class ChannelOrder {
 public:
  // Reads `data_format`; without one, channels are last.
  explicit ChannelOrder(KernelSetup& setup);

  bool channels_first() const { return channels_first_; }

  // One item for each axis, put in channels-last order.
  Shape ToChannelsLast(absl::Span<const int64_t> items) const;
  absl::StatusOr<Tensor> ToChannelsLast(const KernelContext& context,
                                        const Tensor& image) const;

  // Puts a channels-last image in the node's order.
  absl::Status Restore(const KernelContext& context, Tensor& image) const;

 private:
  bool channels_first_ = false;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_NN_LAYOUT_H_
