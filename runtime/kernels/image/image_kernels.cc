#include "runtime/kernels/image/image_kernels.h"

namespace troupe {

void AddImageKernels(KernelRegistry& kernels) {
  AddBoxKernels(kernels);
  AddColorKernels(kernels);
  AddPaddedConvolutionKernels(kernels);
  AddPatchKernels(kernels);
  AddPictureKernels(kernels);
  AddResizeKernels(kernels);
  AddSamplingKernels(kernels);
  AddSuppressionKernels(kernels);
}

}  // namespace troupe
