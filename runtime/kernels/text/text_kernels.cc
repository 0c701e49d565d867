#include "runtime/kernels/text/text_kernels.h"

namespace troupe {

void AddTextKernels(KernelRegistry& kernels) {
  AddCodecKernels(kernels);
  AddCrossKernels(kernels);
  AddEditKernels(kernels);
  AddHashKernels(kernels);
  AddJoinKernels(kernels);
  AddUnicodeKernels(kernels);
}

}  // namespace troupe
