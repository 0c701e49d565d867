#include "runtime/kernels/numerics/numerics_kernels.h"

namespace troupe {

void AddNumericsKernels(KernelRegistry& kernels) {
  AddClusteringKernels(kernels);
  AddCsrArithmeticKernels(kernels);
  AddCsrCholeskyKernels(kernels);
  AddCsrConversionKernels(kernels);
  AddDataFormatKernels(kernels);
  AddIsotonicKernels(kernels);
  AddSobolKernels(kernels);
}

}  // namespace troupe
