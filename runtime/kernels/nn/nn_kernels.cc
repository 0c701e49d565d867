#include "runtime/kernels/nn/nn_kernels.h"

namespace troupe {

void AddNnKernels(KernelRegistry& kernels) {
  AddMatMulKernels(kernels);
  AddSoftmaxKernels(kernels);
}

}  // namespace troupe
