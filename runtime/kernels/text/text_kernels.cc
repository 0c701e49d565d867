#include "runtime/kernels/text/text_kernels.h"

namespace troupe {

void AddTextKernels(KernelRegistry& kernels) {
  AddCodecKernels(kernels);
  AddEditKernels(kernels);
  AddExampleKernels(kernels);
  AddHashKernels(kernels);
  AddJoinKernels(kernels);
  AddUnicodeKernels(kernels);
}

}  // namespace troupe
