// Ops on values that are made of several tensors: sparse and ragged tensors,
// sets and maps. Those that only move elements are mostly in kernels/array.
#ifndef TROUPE_RUNTIME_KERNELS_COMPOSITE_COMPOSITE_KERNELS_H_
#define TROUPE_RUNTIME_KERNELS_COMPOSITE_COMPOSITE_KERNELS_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

// Adds every kernel in this folder.
void AddCompositeKernels(KernelRegistry& kernels);

// Each adds the kernels of one file.
void AddCountKernels(KernelRegistry& kernels);
void AddEditDistanceKernel(KernelRegistry& kernels);
void AddPackedSparseKernels(KernelRegistry& kernels);
void AddRaggedVariantKernels(KernelRegistry& kernels);
void AddSetKernels(KernelRegistry& kernels);
void AddSparseArithmeticKernels(KernelRegistry& kernels);
void AddSparsePartKernels(KernelRegistry& kernels);
void AddSparseReductionKernels(KernelRegistry& kernels);
void AddVariantKernels(KernelRegistry& kernels);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_COMPOSITE_COMPOSITE_KERNELS_H_
