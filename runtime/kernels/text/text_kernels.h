#ifndef TROUPE_RUNTIME_KERNELS_TEXT_TEXT_KERNELS_H_
#define TROUPE_RUNTIME_KERNELS_TEXT_TEXT_KERNELS_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

// Adds every kernel in this folder.
void AddTextKernels(KernelRegistry& kernels);

// Each adds the kernels of one file.
void AddCodecKernels(KernelRegistry& kernels);
void AddCrossKernels(KernelRegistry& kernels);
void AddEditKernels(KernelRegistry& kernels);
void AddHashKernels(KernelRegistry& kernels);
void AddJoinKernels(KernelRegistry& kernels);
void AddUnicodeKernels(KernelRegistry& kernels);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_TEXT_TEXT_KERNELS_H_
