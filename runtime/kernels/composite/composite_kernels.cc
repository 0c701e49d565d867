#include "runtime/kernels/composite/composite_kernels.h"

namespace troupe {

void AddCompositeKernels(KernelRegistry& kernels) {
  AddCountKernels(kernels);
  AddEditDistanceKernel(kernels);
  AddPackedSparseKernels(kernels);
  AddRaggedVariantKernels(kernels);
  AddSetKernels(kernels);
  AddSparseArithmeticKernels(kernels);
  AddSparsePartKernels(kernels);
  AddSparseReductionKernels(kernels);
  AddVariantKernels(kernels);
}

}  // namespace troupe
