#include "runtime/device/cpu_device.h"

#include <algorithm>

#include "runtime/device/kernel_registry.h"
#include "runtime/device/thread_pool.h"

namespace troupe {
namespace {

class FallbackKernel final : public Kernel {
 public:
  FallbackKernel(std::unique_ptr<Kernel> kernel, const KernelSetup& setup)
      : kernel_(std::move(kernel)), inputs_(setup.input_types.size()) {
    for (Tensor& input : inputs_) slots_.push_back({&input, true});
  }

  absl::Status Compute(KernelContext& context) override {
    absl::Status status;
    for (int i = 0; i < context.num_inputs(); ++i) {
      inputs_[i] = context.TakeInput(i);
      status.Update(ToHost(inputs_[i]));
    }
    KernelContext on_host = context.WithInputs(slots_);
    if (status.ok()) status = kernel_->Compute(on_host);
    for (Tensor& input : inputs_) input.Reset();
    return status;
  }

 private:
  const std::unique_ptr<Kernel> kernel_;
  std::vector<Tensor> inputs_;
  std::vector<KernelContext::Input> slots_;
};

}  // namespace

CpuDevice::CpuDevice(const KernelRegistry& kernels, Options options)
    : kernels_(kernels),
      threads_(std::max(options.threads, 1)),
      allocator_(options.memory_limit, options.memory_share),
      pool_(std::make_unique<ThreadPool>(threads_ - 1)) {}

CpuDevice::~CpuDevice() = default;

absl::StatusOr<std::unique_ptr<Kernel>> CpuDevice::Compile(KernelSetup& setup) {
  return kernels_.Create(setup);
}

absl::StatusOr<std::unique_ptr<Kernel>> CpuDevice::CompileFallback(
    KernelSetup& setup) {
  TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Kernel> kernel, Compile(setup));
  return std::make_unique<FallbackKernel>(std::move(kernel), setup);
}

void CpuDevice::ForEachTask(int64_t count, double cost,
                            absl::FunctionRef<void(int64_t)> task) const {
  pool_->Run(count, ThreadsFor(cost), task);
}

void CpuDevice::RunSplit(int64_t count, int threads,
                         absl::FunctionRef<void(int64_t, int64_t)> body) const {
  const int64_t parts = std::min<int64_t>(threads, count);
  const auto start_of = [&](int64_t part) {
    return count / parts * part + std::min(part, count % parts);
  };
  pool_->Run(parts, threads,
             [&](int64_t part) { body(start_of(part), start_of(part + 1)); });
}

}  // namespace troupe
