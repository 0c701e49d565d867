#ifndef TROUPE_RUNTIME_KERNELS_IMAGE_IMAGE_KERNELS_H_
#define TROUPE_RUNTIME_KERNELS_IMAGE_IMAGE_KERNELS_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

// Adds every kernel in this folder.
void AddImageKernels(KernelRegistry& kernels);

void AddBoxKernels(KernelRegistry& kernels);
void AddColorKernels(KernelRegistry& kernels);
void AddPaddedConvolutionKernels(KernelRegistry& kernels);
void AddPatchKernels(KernelRegistry& kernels);
void AddPictureKernels(KernelRegistry& kernels);
void AddResizeKernels(KernelRegistry& kernels);
void AddSamplingKernels(KernelRegistry& kernels);
void AddSuppressionKernels(KernelRegistry& kernels);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_IMAGE_IMAGE_KERNELS_H_
