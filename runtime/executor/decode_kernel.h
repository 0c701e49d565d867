#ifndef TROUPE_RUNTIME_EXECUTOR_DECODE_KERNEL_H_
#define TROUPE_RUNTIME_EXECUTOR_DECODE_KERNEL_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

// Adds `_DecodeBatch`, which gives `decode(read(step))`. While steps come in
// order, it works on those that follow, on the host's threads.
void AddDecodeKernel(KernelRegistry& kernels);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_EXECUTOR_DECODE_KERNEL_H_
