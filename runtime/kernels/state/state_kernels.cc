#include "runtime/kernels/state/state_kernels.h"

namespace troupe {

void AddStateKernels(KernelRegistry& /*kernels*/) {}

}  // namespace troupe
