#ifndef TROUPE_RUNTIME_EXECUTOR_CONTROL_FLOW_KERNELS_H_
#define TROUPE_RUNTIME_EXECUTOR_CONTROL_FLOW_KERNELS_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

// All that a CPU device can run: BuiltinKernels(), and If, Case and While as
// nested routines.
const KernelRegistry& CpuKernels();

}  // namespace troupe

#endif  // TROUPE_RUNTIME_EXECUTOR_CONTROL_FLOW_KERNELS_H_
