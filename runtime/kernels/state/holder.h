// Resources that hold the handles of other resources.
//
// A handle owns its resource. So a cycle of handles would never be freed, and
// freeing a long chain of them would overflow the stack. Both are refused.
#ifndef TROUPE_RUNTIME_KERNELS_STATE_HOLDER_H_
#define TROUPE_RUNTIME_KERNELS_STATE_HOLDER_H_

#include <atomic>
#include <vector>

#include "runtime/core/variant.h"
#include "runtime/device/kernel_registry.h"
#include "runtime/device/resource.h"

namespace troupe {

// A resource that keeps tensors of any type.
class Holder : public Resource {
 public:
  using Resource::Resource;

  // Call this before keeping `value`, with no resource locked. It is
  // INVALID_ARGUMENT if a handle in `value` leads back here, or leads more than
  // kMaxNesting levels below the outermost resource that has held this one.
  absl::Status Admit(const Tensor& value);

 private:
  class Descent;

  // Those of its tensors that can own objects. It locks for itself.
  virtual absl::StatusOr<std::vector<Tensor>> HeldObjects() = 0;

  // The most resources, lists and optionals that have ever been around it.
  std::atomic<int> level_{0};
};

// For an op that keeps its other inputs in the resource of input 0: has them
// admitted first. A node whose types rule out handles gets the kernel as it is.
KernelFactory Storing(KernelFactory factory);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_STATE_HOLDER_H_
