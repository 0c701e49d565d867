#include "runtime/kernels/image/image_kernels.h"

namespace troupe {

void AddImageKernels(KernelRegistry& kernels) {
  AddColorKernels(kernels);
  AddPatchKernels(kernels);
  AddResizeKernels(kernels);
  AddSamplingKernels(kernels);
  AddSuppressionKernels(kernels);
}

}  // namespace troupe
