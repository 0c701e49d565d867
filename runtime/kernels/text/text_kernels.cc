#include "runtime/kernels/text/text_kernels.h"

namespace troupe {

void AddTextKernels(KernelRegistry& /*kernels*/) {}

}  // namespace troupe
