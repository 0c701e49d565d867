#include "runtime/kernels/records/record_kernels.h"

namespace troupe {

void AddRecordKernels(KernelRegistry& kernels) {
  AddExampleKernels(kernels);
  AddMessageKernels(kernels);
  AddSequenceExampleKernels(kernels);
}

}  // namespace troupe
