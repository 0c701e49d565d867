#include "runtime/kernels/array/array_kernels.h"

namespace troupe {

void AddArrayKernels(KernelRegistry& kernels) {
  AddConcatKernels(kernels);
  AddDiagonalKernels(kernels);
  AddGatherKernels(kernels);
  AddIdentityKernels(kernels);
  AddIndexKernels(kernels);
  AddPadKernels(kernels);
  AddRaggedKernels(kernels);
  AddReorderKernels(kernels);
  AddShapeKernels(kernels);
  AddSliceKernels(kernels);
  AddSparseKernels(kernels);
}

}  // namespace troupe
