#ifndef TROUPE_RUNTIME_KERNELS_ARRAY_ARRAY_KERNELS_H_
#define TROUPE_RUNTIME_KERNELS_ARRAY_ARRAY_KERNELS_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

// Adds every kernel in this folder.
void AddArrayKernels(KernelRegistry& kernels);

// Each adds the kernels of one file.
void AddConcatKernels(KernelRegistry& kernels);
void AddDiagonalKernels(KernelRegistry& kernels);
void AddGatherKernels(KernelRegistry& kernels);
void AddIdentityKernels(KernelRegistry& kernels);
void AddIndexKernels(KernelRegistry& kernels);
void AddPadKernels(KernelRegistry& kernels);
void AddRaggedKernels(KernelRegistry& kernels);
void AddReorderKernels(KernelRegistry& kernels);
void AddShapeKernels(KernelRegistry& kernels);
void AddSliceKernels(KernelRegistry& kernels);
void AddSparseKernels(KernelRegistry& kernels);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_ARRAY_ARRAY_KERNELS_H_
