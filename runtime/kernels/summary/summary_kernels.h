#ifndef TROUPE_RUNTIME_KERNELS_SUMMARY_SUMMARY_KERNELS_H_
#define TROUPE_RUNTIME_KERNELS_SUMMARY_SUMMARY_KERNELS_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

// One for each file.
void AddDebugKernels(KernelRegistry& kernels);
void AddSummaryKernels(KernelRegistry& kernels);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_SUMMARY_SUMMARY_KERNELS_H_
