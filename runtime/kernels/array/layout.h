// Rearranging a kernel's operands into the order that its loops want.
#ifndef TROUPE_RUNTIME_KERNELS_ARRAY_LAYOUT_H_
#define TROUPE_RUNTIME_KERNELS_ARRAY_LAYOUT_H_

#include "runtime/device/kernel.h"
#include "runtime/kernels/array/strided_copy.h"

namespace troupe {

// The dense tensor of `shape` whose element at an index is the element of
// `tensor` at the sum of index times `strides`. Shares memory if it can.
absl::StatusOr<Tensor> Restrided(const KernelContext& context,
                                 const Tensor& tensor, const Shape& shape,
                                 const Shape& strides);

// The order of an image's axes. Kernels compute with channels last and convert
// at their edges. Ranks are at least two. It never changes once it is made, so
// any thread may use it.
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

#endif  // TROUPE_RUNTIME_KERNELS_ARRAY_LAYOUT_H_
