// Ops that read and write serialized records.
#ifndef TROUPE_RUNTIME_KERNELS_RECORDS_RECORD_KERNELS_H_
#define TROUPE_RUNTIME_KERNELS_RECORDS_RECORD_KERNELS_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

// Adds every kernel in this folder.
void AddRecordKernels(KernelRegistry& kernels);

// Each adds the kernels of one file.
void AddExampleKernels(KernelRegistry& kernels);
void AddMessageKernels(KernelRegistry& kernels);
void AddSequenceExampleKernels(KernelRegistry& kernels);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_RECORDS_RECORD_KERNELS_H_
