// The ops that make, undo and compute with tensors of the quantised types.
#ifndef TROUPE_RUNTIME_KERNELS_QUANTIZED_QUANTIZED_KERNELS_H_
#define TROUPE_RUNTIME_KERNELS_QUANTIZED_QUANTIZED_KERNELS_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

void AddQuantizedKernels(KernelRegistry& kernels);

// One for each file.
void AddQuantizeKernels(KernelRegistry& kernels);
void AddQuantizedArithmeticKernels(KernelRegistry& kernels);
void AddQuantizedImageKernels(KernelRegistry& kernels);
void AddRoundTripKernels(KernelRegistry& kernels);
void AddUniformQuantizedKernels(KernelRegistry& kernels);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_QUANTIZED_QUANTIZED_KERNELS_H_
