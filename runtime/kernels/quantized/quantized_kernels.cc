#include "runtime/kernels/quantized/quantized_kernels.h"

namespace troupe {

void AddQuantizedKernels(KernelRegistry& kernels) {
  AddQuantizeKernels(kernels);
  AddQuantizedArithmeticKernels(kernels);
  AddQuantizedImageKernels(kernels);
  AddRoundTripKernels(kernels);
  AddUniformQuantizedKernels(kernels);
}

}  // namespace troupe
