#include "runtime/kernels/queue/waiting_kernel.h"

#include <chrono>
#include <thread>

#include "runtime/kernels/queue/queue_kernels.h"

namespace troupe {
namespace {

const WaitingFactories& WaitingKernels() {
  static const auto* const kFactories = [] {
    auto* factories = new WaitingFactories;
    AddLockKernel(*factories);
    AddQueueUserKernels(*factories);
    return factories;
  }();
  return *kFactories;
}

}  // namespace

absl::Status WaitingKernel::Compute(KernelContext& context) {
  absl::Status status = Try(context);
  while (status.ok() && is_waiting_) {
    std::this_thread::sleep_for(std::chrono::microseconds(500));
    status = context.stop().Check();
    if (status.ok()) status = Try(context);
  }
  GiveUp();
  return status;
}

bool MayWait(const std::string& op) { return WaitingKernels().contains(op); }

absl::StatusOr<std::unique_ptr<Kernel>> MakeWaitingKernel(KernelSetup& setup) {
  TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Kernel> kernel,
                          WaitingKernels().at(setup.op)(setup));
  TROUPE_RETURN_IF_ERROR(setup.status);
  return kernel;
}

void AddWaitingKernels(KernelRegistry& kernels) {
  for (const auto& [op, factory] : WaitingKernels()) kernels.Add(op, factory);
}

}  // namespace troupe
