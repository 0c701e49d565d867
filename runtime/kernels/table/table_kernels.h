#ifndef TROUPE_RUNTIME_KERNELS_TABLE_TABLE_KERNELS_H_
#define TROUPE_RUNTIME_KERNELS_TABLE_TABLE_KERNELS_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

// One for each file.
void AddDenseTableKernels(KernelRegistry& kernels);
void AddRemappingKernels(KernelRegistry& kernels);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_TABLE_TABLE_KERNELS_H_
