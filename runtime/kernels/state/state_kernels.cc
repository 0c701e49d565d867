#include "runtime/kernels/state/state_kernels.h"

namespace troupe {

void AddStateKernels(KernelRegistry& kernels) {
  AddCheckpointKernels(kernels);
  AddListKernels(kernels);
  AddOptimizerKernels(kernels);
  AddRandomKernels(kernels);
  AddRandomStateKernels(kernels);
  AddSparseVariableKernels(kernels);
  AddTableKernels(kernels);
  AddTensorArrayKernels(kernels);
  AddVariableKernels(kernels);
}

}  // namespace troupe
