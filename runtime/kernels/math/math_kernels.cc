#include "runtime/kernels/math/math_kernels.h"

namespace troupe {

void AddMathKernels(KernelRegistry& kernels) {
  AddAddNKernels(kernels);
  AddArithmeticKernels(kernels);
  AddCastKernels(kernels);
  AddLogicKernels(kernels);
  AddReductionKernels(kernels);
  AddTranscendentalKernels(kernels);
  AddUnaryKernels(kernels);
}

}  // namespace troupe
