#ifndef TROUPE_RUNTIME_KERNELS_ARRAY_SWAP_AXES_H_
#define TROUPE_RUNTIME_KERNELS_ARRAY_SWAP_AXES_H_

#include <utility>

#include "runtime/kernels/array/layout.h"

namespace troupe {

// The transpose that exchanges two axes. Shares memory if it can.
inline absl::StatusOr<Tensor> AxesSwapped(const KernelContext& context,
                                          const Tensor& tensor, int first,
                                          int second) {
  Shape shape = tensor.shape();
  Shape strides = DenseLayout(shape).strides;
  std::swap(shape[first], shape[second]);
  std::swap(strides[first], strides[second]);
  return Restrided(context, tensor, shape, strides);
}

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_ARRAY_SWAP_AXES_H_
