#include "runtime/kernels/algebra/algebra_kernels.h"

namespace troupe {

void AddAlgebraKernels(KernelRegistry& kernels) {
  algebra::AddBandedKernels(kernels);
  algebra::AddDecompositionKernels(kernels);
  algebra::AddMatrixFunctionKernels(kernels);
  algebra::AddSolverKernels(kernels);
}

}  // namespace troupe
