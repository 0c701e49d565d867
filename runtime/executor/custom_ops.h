#pragma once

#include "runtime/device/kernel_registry.h"
#include "runtime/graph/ops/op_registry.h"

namespace troupe {

// The built-in ops and a program's own. Add to it before a cluster uses it.
class CustomOps {
 public:
  CustomOps();

  // Registers an op, by a signature such as
  //   "Scale(x: T) -> (y: T) [T: type, factor: float = 2]"
  // (docs/ops.md has the notation), and its kernel.
  absl::Status Add(absl::string_view signature, KernelFactory kernel);

  const OpRegistry& ops() const { return ops_; }
  const KernelRegistry& kernels() const { return kernels_; }

 private:
  OpRegistry ops_;
  KernelRegistry kernels_;
};

}  // namespace troupe
