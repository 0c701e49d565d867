#include "runtime/kernels/math/math_kernels.h"

namespace troupe {

void AddMathKernels(KernelRegistry& /*kernels*/) {}

}  // namespace troupe
