#ifndef TROUPE_RUNTIME_KERNELS_MATH_MATH_KERNELS_H_
#define TROUPE_RUNTIME_KERNELS_MATH_MATH_KERNELS_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

// Adds every kernel in this folder.
void AddMathKernels(KernelRegistry& kernels);

// Its parts, one for each file.
void AddAddNKernels(KernelRegistry& kernels);
void AddArithmeticKernels(KernelRegistry& kernels);
void AddCastKernels(KernelRegistry& kernels);
void AddCountingKernels(KernelRegistry& kernels);
void AddFourierKernels(KernelRegistry& kernels);
void AddLogicKernels(KernelRegistry& kernels);
void AddOrderKernels(KernelRegistry& kernels);
void AddQuantizationKernels(KernelRegistry& kernels);
void AddReductionKernels(KernelRegistry& kernels);
void AddScanKernels(KernelRegistry& kernels);
void AddSegmentKernels(KernelRegistry& kernels);
void AddUtilityKernels(KernelRegistry& kernels);
void AddSpecialFunctionKernels(KernelRegistry& kernels);
void AddTranscendentalKernels(KernelRegistry& kernels);
void AddUnaryKernels(KernelRegistry& kernels);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_MATH_MATH_KERNELS_H_
