#ifndef TROUPE_RUNTIME_KERNELS_NUMERICS_NUMERICS_KERNELS_H_
#define TROUPE_RUNTIME_KERNELS_NUMERICS_NUMERICS_KERNELS_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

// Adds every kernel in this folder.
void AddNumericsKernels(KernelRegistry& kernels);

// Its parts, one for each file.
void AddClusteringKernels(KernelRegistry& kernels);
void AddCsrArithmeticKernels(KernelRegistry& kernels);
void AddCsrCholeskyKernels(KernelRegistry& kernels);
void AddCsrConversionKernels(KernelRegistry& kernels);
void AddDataFormatKernels(KernelRegistry& kernels);
void AddIsotonicKernels(KernelRegistry& kernels);
void AddSobolKernels(KernelRegistry& kernels);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_NUMERICS_NUMERICS_KERNELS_H_
