#ifndef TROUPE_RUNTIME_KERNELS_QUEUE_QUEUE_KERNELS_H_
#define TROUPE_RUNTIME_KERNELS_QUEUE_QUEUE_KERNELS_H_

#include <map>
#include <string>

#include "runtime/device/kernel_registry.h"

namespace troupe {

// One for each file of ops.
void AddMutexKernels(KernelRegistry& kernels);
void AddQueueKernels(KernelRegistry& kernels);
void AddWaitingKernels(KernelRegistry& kernels);

// The parts of that last, by op. Each makes a WaitingKernel.
using WaitingFactories = std::map<std::string, KernelFactory>;
void AddLockKernel(WaitingFactories& factories);
void AddQueueUserKernels(WaitingFactories& factories);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_QUEUE_QUEUE_KERNELS_H_
