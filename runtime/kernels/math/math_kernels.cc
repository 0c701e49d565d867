#include "runtime/kernels/math/math_kernels.h"

namespace troupe {

void AddMathKernels(KernelRegistry& kernels) {
  AddAddNKernels(kernels);
  AddArithmeticKernels(kernels);
  AddCastKernels(kernels);
  AddCountingKernels(kernels);
  AddFourierKernels(kernels);
  AddLogicKernels(kernels);
  AddOrderKernels(kernels);
  AddQuantizationKernels(kernels);
  AddReductionKernels(kernels);
  AddScanKernels(kernels);
  AddSegmentKernels(kernels);
  AddSpecialFunctionKernels(kernels);
  AddTranscendentalKernels(kernels);
  AddUnaryKernels(kernels);
  AddUtilityKernels(kernels);
}

}  // namespace troupe
