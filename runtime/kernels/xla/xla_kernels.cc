#include "runtime/kernels/xla/xla_kernels.h"

namespace troupe {

void AddXlaKernels(KernelRegistry& kernels) {
  AddXlaBitKernels(kernels);
  AddXlaDecompositionKernels(kernels);
  AddXlaIndexKernels(kernels);
  AddXlaProductKernels(kernels);
  AddXlaReductionKernels(kernels);
  AddXlaSliceKernels(kernels);
  AddXlaSortKernels(kernels);
}

}  // namespace troupe
