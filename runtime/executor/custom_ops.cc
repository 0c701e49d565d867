#include "runtime/executor/custom_ops.h"

#include <utility>

#include "runtime/executor/control_flow_kernels.h"

namespace troupe {

CustomOps::CustomOps() : ops_(&BuiltinOps()), kernels_(&CpuKernels()) {}

absl::Status CustomOps::Add(absl::string_view signature, KernelFactory kernel) {
  TROUPE_ASSIGN_OR_RETURN(OpSchema schema, OpSchema::Parse(signature));
  const std::string name = schema.name;
  TROUPE_RETURN_IF_ERROR(ops_.Add(std::move(schema)));
  kernels_.Add(name, std::move(kernel));
  return absl::OkStatus();
}

}  // namespace troupe
