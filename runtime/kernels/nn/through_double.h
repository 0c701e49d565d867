#ifndef TROUPE_RUNTIME_KERNELS_NN_THROUGH_DOUBLE_H_
#define TROUPE_RUNTIME_KERNELS_NN_THROUGH_DOUBLE_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

// Lets a kernel that sums products of floats serve int32, with the result of
// sums that wrap. Its last two inputs, from `first_operand` on, are the
// factors, and it has one output.
KernelFactory Int32ThroughDouble(KernelFactory factory, int first_operand = 0);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_NN_THROUGH_DOUBLE_H_
