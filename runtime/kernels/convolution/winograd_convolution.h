#ifndef TROUPE_RUNTIME_KERNELS_CONVOLUTION_WINOGRAD_CONVOLUTION_H_
#define TROUPE_RUNTIME_KERNELS_CONVOLUTION_WINOGRAD_CONVOLUTION_H_

#include "runtime/kernels/convolution/convolution.h"

namespace troupe {

// 3 x 3 convolutions of floats, or their gradients, by
// Winograd's F(2 x 2, 3 x 3): 16 multiplications for a 2 x 2 block of outputs
// instead of 36. Rounding errors are of the usual size, but an infinite input
// may give NaN where the direct sum is infinite.
absl::Status ConvolveByWinograd(const KernelContext& context,
                                const Convolution& convolution,
                                const ConvolutionTensors& tensors,
                                const Epilogue& epilogue);

// True if that applies and is the quickest way.
bool SuitsWinograd(const Convolution& convolution, bool filter_is_constant);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_CONVOLUTION_WINOGRAD_CONVOLUTION_H_
