#ifndef TROUPE_RUNTIME_KERNELS_SAMPLING_SAMPLING_KERNELS_H_
#define TROUPE_RUNTIME_KERNELS_SAMPLING_SAMPLING_KERNELS_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

// One for each file.
void AddCandidateKernels(KernelRegistry& kernels);
void AddDistributionKernels(KernelRegistry& kernels);
void AddFractionalPoolKernels(KernelRegistry& kernels);
void AddRandomChoiceKernels(KernelRegistry& kernels);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_SAMPLING_SAMPLING_KERNELS_H_
