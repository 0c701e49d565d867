// Kernels that may have to wait for other nodes or other steps.
#ifndef TROUPE_RUNTIME_KERNELS_QUEUE_WAITING_KERNEL_H_
#define TROUPE_RUNTIME_KERNELS_QUEUE_WAITING_KERNEL_H_

#include <memory>
#include <string>

#include "runtime/device/kernel.h"

namespace troupe {

class WaitingKernel : public Kernel {
 public:
  // Keeps the thread, and tries until it has finished or the run is stopped.
  absl::Status Compute(KernelContext& context) final;

  // Never blocks. When it cannot finish it leaves its inputs as they are and
  // sets `is_waiting`. The executor then runs other nodes and calls it again,
  // until it finishes, fails or is given up.
  virtual absl::Status Try(KernelContext& context) = 0;
  bool is_waiting() const { return is_waiting_; }

  // Ends a wait whose step has been abandoned.
  virtual void GiveUp() { is_waiting_ = false; }

 protected:
  bool is_waiting_ = false;
};

// Whether the op's kernel is a WaitingKernel.
bool MayWait(const std::string& op);

// The kernel of such an op, without the wrappers that a device may add.
absl::StatusOr<std::unique_ptr<Kernel>> MakeWaitingKernel(KernelSetup& setup);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_QUEUE_WAITING_KERNEL_H_
