#ifndef TROUPE_RUNTIME_KERNELS_CONVOLUTION_PATCH_CONVOLUTION_H_
#define TROUPE_RUNTIME_KERNELS_CONVOLUTION_PATCH_CONVOLUTION_H_

#include "runtime/kernels/convolution/convolution.h"

namespace troupe {

// Any convolution in float or double, as matrix products with the input's
// patches. `constant_filter`, if not null, keeps the filter between calls.
absl::Status ConvolveByPatches(const KernelContext& context,
                               const Convolution& convolution,
                               const ConvolutionTensors& tensors,
                               const Epilogue& epilogue,
                               PackedOperand* constant_filter);

// True if each pixel is its own patch, so that nothing need be copied.
bool IsPointwise(const Convolution& convolution);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_CONVOLUTION_PATCH_CONVOLUTION_H_
