// Whole layers of a network that some models hold as one op.
#ifndef TROUPE_RUNTIME_KERNELS_LAYERS_LAYER_KERNELS_H_
#define TROUPE_RUNTIME_KERNELS_LAYERS_LAYER_KERNELS_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

void AddCudnnKernels(KernelRegistry& kernels);
void AddGlobalNormKernels(KernelRegistry& kernels);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_LAYERS_LAYER_KERNELS_H_
