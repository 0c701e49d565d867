#include "runtime/kernels/array/array_kernels.h"

namespace troupe {

void AddArrayKernels(KernelRegistry& kernels) {
  AddIdentityKernels(kernels);
  AddShapeKernels(kernels);
}

}  // namespace troupe
