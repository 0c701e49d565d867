#ifndef TROUPE_RUNTIME_KERNELS_STATE_STATE_KERNELS_H_
#define TROUPE_RUNTIME_KERNELS_STATE_STATE_KERNELS_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

// Adds every kernel in this folder.
void AddStateKernels(KernelRegistry& kernels);

// The parts of it, one for each file.
void AddCheckpointKernels(KernelRegistry& kernels);
void AddListKernels(KernelRegistry& kernels);
void AddOptimizerKernels(KernelRegistry& kernels);
void AddRandomKernels(KernelRegistry& kernels);
void AddRandomStateKernels(KernelRegistry& kernels);
void AddSparseVariableKernels(KernelRegistry& kernels);
void AddTableKernels(KernelRegistry& kernels);
void AddTensorArrayKernels(KernelRegistry& kernels);
void AddVariableKernels(KernelRegistry& kernels);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_STATE_STATE_KERNELS_H_
