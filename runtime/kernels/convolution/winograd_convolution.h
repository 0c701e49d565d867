#ifndef TROUPE_RUNTIME_KERNELS_CONVOLUTION_WINOGRAD_CONVOLUTION_H_
#define TROUPE_RUNTIME_KERNELS_CONVOLUTION_WINOGRAD_CONVOLUTION_H_

#include "runtime/kernels/convolution/convolution.h"

namespace troupe {

// One node's 3 x 3 convolutions of floats, or their gradients, by Winograd's
// F(2 x 2, 3 x 3): 16 multiplications for a 2 x 2 block of outputs instead of
// 36. Rounding errors are of the usual size, but an infinite input may give NaN
// where the direct sum is infinite. It belongs to one kernel object, so one
// thread at a time calls it.
class WinogradConvolver {
 public:
  explicit WinogradConvolver(bool filter_is_constant)
      : filter_is_constant_(filter_is_constant) {}

  // True if this applies and is the quickest way.
  bool Suits(const Convolution& convolution) const;

  absl::Status Run(const KernelContext& context, const Convolution& convolution,
                   const ConvolutionTensors& tensors, const Epilogue& epilogue);

 private:
  const bool filter_is_constant_;
  Tensor constant_filters_;  // A packed matrix for each of the 16 points.
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_CONVOLUTION_WINOGRAD_CONVOLUTION_H_
