#ifndef TROUPE_RUNTIME_KERNELS_NN_WINOGRAD_CONVOLUTION_H_
#define TROUPE_RUNTIME_KERNELS_NN_WINOGRAD_CONVOLUTION_H_

#include "runtime/kernels/nn/convolution.h"

namespace troupe {

// One node's forward 3 x 3 convolutions with a constant float filter, by
// Winograd's F(2 x 2, 3 x 3): 16 multiplications for a 2 x 2 block of outputs
// instead of 36. Rounding errors are of the usual size, but an infinite input
// may give NaN where the direct sum is infinite.
class WinogradConvolver {
 public:
  // True if this applies and is the quickest way.
  static bool Suits(const Convolution& convolution);

  absl::Status Run(const KernelContext& context, const Convolution& convolution,
                   const ConvolutionTensors& tensors, const Epilogue& epilogue);

 private:
  Tensor filters_;  // A packed matrix for each of the 16 points.
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_NN_WINOGRAD_CONVOLUTION_H_
