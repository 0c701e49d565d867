#include "runtime/executor/custom_op_registry.h"

#include <utility>

#include "runtime/executor/control_flow_kernels.h"
#include "runtime/graph/ops/op_registry.h"

namespace troupe {

CustomOps::CustomOps()
    : ops_(std::make_unique<OpRegistry>(&BuiltinOps())),
      kernels_(&CpuKernels()) {}

CustomOps::CustomOps(const CustomOps& other)
    : ops_(std::make_unique<OpRegistry>(*other.ops_)),
      kernels_(other.kernels_) {}

CustomOps& CustomOps::operator=(const CustomOps& other) {
  if (this == &other) return *this;
  *ops_ = *other.ops_;
  kernels_ = other.kernels_;
  return *this;
}

CustomOps::~CustomOps() = default;

absl::Status CustomOps::Add(absl::string_view signature, KernelFactory kernel) {
  TROUPE_ASSIGN_OR_RETURN(OpSchema schema, OpSchema::Parse(signature));
  const std::string name = schema.name;
  TROUPE_RETURN_IF_ERROR(ops_->Add(std::move(schema)));
  kernels_.Add(name, std::move(kernel));
  return absl::OkStatus();
}

}  // namespace troupe
