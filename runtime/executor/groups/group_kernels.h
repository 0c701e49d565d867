#ifndef TROUPE_RUNTIME_EXECUTOR_GROUPS_GROUP_KERNELS_H_
#define TROUPE_RUNTIME_EXECUTOR_GROUPS_GROUP_KERNELS_H_

#include <memory>

#include "runtime/device/kernel_registry.h"
#include "runtime/executor/program.h"

namespace troupe {

// The kernels that run modules: `_DeviceGroup` and XlaCallModule.
void AddGroupKernels(KernelRegistry& kernels);

// Makes `reader`, which reads the batch of the step that it is given, put each
// batch on the program's accelerator while the step before computes.
std::unique_ptr<Kernel> WithPrefetch(std::unique_ptr<Kernel> reader,
                                     FunctionSource& source);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_EXECUTOR_GROUPS_GROUP_KERNELS_H_
