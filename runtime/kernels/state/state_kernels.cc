#include "runtime/kernels/state/state_kernels.h"

namespace troupe {

void AddStateKernels(KernelRegistry& kernels) {
  AddCheckpointKernels(kernels);
  AddOptimizerKernels(kernels);
  AddRandomKernels(kernels);
  AddRandomStateKernels(kernels);
  AddVariableKernels(kernels);
}

}  // namespace troupe
