#include "runtime/kernels/text/text_kernels.h"

namespace troupe {

void AddTextKernels(KernelRegistry& kernels) {
  AddCodecKernels(kernels);
  AddEditKernels(kernels);
  AddHashKernels(kernels);
  AddJoinKernels(kernels);
}

}  // namespace troupe
