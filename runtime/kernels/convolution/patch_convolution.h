#ifndef TROUPE_RUNTIME_KERNELS_CONVOLUTION_PATCH_CONVOLUTION_H_
#define TROUPE_RUNTIME_KERNELS_CONVOLUTION_PATCH_CONVOLUTION_H_

#include "runtime/kernels/convolution/convolution.h"

namespace troupe {

// Any convolution in float or double, as matrix products with the input's
// patches.
absl::Status ConvolveByPatches(const KernelContext& context,
                               const Convolution& convolution,
                               const ConvolutionTensors& tensors,
                               const Epilogue& epilogue);

// True if each pixel is its own patch, so that nothing need be copied.
bool IsPointwise(const Convolution& convolution);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_CONVOLUTION_PATCH_CONVOLUTION_H_
