#ifndef TROUPE_RUNTIME_KERNELS_ALGEBRA_ALGEBRA_KERNELS_H_
#define TROUPE_RUNTIME_KERNELS_ALGEBRA_ALGEBRA_KERNELS_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

// Adds every kernel in this folder.
void AddAlgebraKernels(KernelRegistry& kernels);

// Its parts, one for each file.
namespace algebra {
void AddBandedKernels(KernelRegistry& kernels);
void AddDecompositionKernels(KernelRegistry& kernels);
void AddMatrixFunctionKernels(KernelRegistry& kernels);
void AddSolverKernels(KernelRegistry& kernels);
}  // namespace algebra

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_ALGEBRA_ALGEBRA_KERNELS_H_
