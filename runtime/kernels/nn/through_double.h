#ifndef TROUPE_RUNTIME_KERNELS_NN_THROUGH_DOUBLE_H_
#define TROUPE_RUNTIME_KERNELS_NN_THROUGH_DOUBLE_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

// Lets a kernel that sums products of floats serve int32, whose sums float64
// holds exactly unless they overflow. The inputs from `first_operand` on are
// converted. The kernel has one output.
KernelFactory Int32ThroughDouble(KernelFactory factory, int first_operand = 0);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_NN_THROUGH_DOUBLE_H_
