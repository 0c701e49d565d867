#include "runtime/kernels/array/array_kernels.h"

namespace troupe {

void AddArrayKernels(KernelRegistry& /*kernels*/) {}

}  // namespace troupe
