#ifndef TROUPE_RUNTIME_KERNELS_BUILTIN_KERNELS_H_
#define TROUPE_RUNTIME_KERNELS_BUILTIN_KERNELS_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

// The CPU kernels of every op that computes. Control flow and transfers belong
// to the executor.
const KernelRegistry& BuiltinKernels();

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_BUILTIN_KERNELS_H_
