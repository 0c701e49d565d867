// The ops that only replication, splitting and training jobs put in a graph.
#ifndef TROUPE_RUNTIME_KERNELS_TRAINING_TRAINING_KERNELS_H_
#define TROUPE_RUNTIME_KERNELS_TRAINING_TRAINING_KERNELS_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

void AddBatchKernels(KernelRegistry& kernels);
void AddDescentKernel(KernelRegistry& kernels);
void AddExchangeKernels(KernelRegistry& kernels);
void AddShardKernels(KernelRegistry& kernels);
void AddShareKernels(KernelRegistry& kernels);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_TRAINING_TRAINING_KERNELS_H_
