#ifndef TROUPE_RUNTIME_EXECUTOR_CUSTOM_OP_REGISTRY_H_
#define TROUPE_RUNTIME_EXECUTOR_CUSTOM_OP_REGISTRY_H_

#include <memory>

#include "runtime/device/kernel_registry.h"

namespace troupe {

class OpRegistry;

// The built-in ops and a program's own. One thread adds to it, before a cluster
// or a delegate is given it; from then on it is only read, by any thread.
class CustomOps {
 public:
  CustomOps();
  CustomOps(const CustomOps& other);
  CustomOps& operator=(const CustomOps& other);
  ~CustomOps();

  // Registers an op, by a signature such as
  //   "Scale(x: T) -> (y: T) [T: type, factor: float = 2]"
  // (docs/ops.md has the notation), and its kernel. A faulty signature is
  // INVALID_ARGUMENT, and a name that is taken is ALREADY_EXISTS.
  absl::Status Add(absl::string_view signature, KernelFactory kernel);

  const OpRegistry& ops() const { return *ops_; }
  const KernelRegistry& kernels() const { return kernels_; }

 private:
  const std::unique_ptr<OpRegistry> ops_;
  KernelRegistry kernels_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_EXECUTOR_CUSTOM_OP_REGISTRY_H_
