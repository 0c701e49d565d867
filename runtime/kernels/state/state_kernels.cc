#include "runtime/kernels/state/state_kernels.h"

namespace troupe {

void AddStateKernels(KernelRegistry& kernels) {
  AddOptimizerKernels(kernels);
  AddRandomKernels(kernels);
  AddRandomStateKernels(kernels);
  AddVariableKernels(kernels);
}

}  // namespace troupe
