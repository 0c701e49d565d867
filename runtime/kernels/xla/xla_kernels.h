// The ops that TensorFlow runs only through XLA, in functions that were saved
// with jit_compile=True. They have XLA's meanings: for example, an index that
// is out of range is clamped or skipped, and is no error.
#ifndef TROUPE_RUNTIME_KERNELS_XLA_XLA_KERNELS_H_
#define TROUPE_RUNTIME_KERNELS_XLA_XLA_KERNELS_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

void AddXlaKernels(KernelRegistry& kernels);

// One for each file.
void AddXlaBitKernels(KernelRegistry& kernels);
void AddXlaDecompositionKernels(KernelRegistry& kernels);
void AddXlaIndexKernels(KernelRegistry& kernels);
void AddXlaProductKernels(KernelRegistry& kernels);
void AddXlaReductionKernels(KernelRegistry& kernels);
void AddXlaSliceKernels(KernelRegistry& kernels);
void AddXlaSortKernels(KernelRegistry& kernels);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_XLA_XLA_KERNELS_H_
