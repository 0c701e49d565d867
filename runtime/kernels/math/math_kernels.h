#ifndef TROUPE_RUNTIME_KERNELS_MATH_MATH_KERNELS_H_
#define TROUPE_RUNTIME_KERNELS_MATH_MATH_KERNELS_H_

#include "runtime/core/kernel_registry.h"

namespace troupe {

// Adds every kernel in this folder.
void AddMathKernels(KernelRegistry& kernels);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_MATH_MATH_KERNELS_H_
