#include "runtime/executor/stable_inputs.h"

#include <utility>
#include <vector>

#include "runtime/device/kernel_registry.h"

namespace troupe {
namespace {

constexpr int kMaxChangesInARow = 3;

bool IsSame(const Tensor& held, const Tensor& input) {
  return held.has_value() && held.raw() == input.raw() &&
         held.shape() == input.shape() && !input.IsVolatile();
}

class MemoizedKernel final : public Kernel {
 public:
  explicit MemoizedKernel(std::unique_ptr<Kernel> kernel)
      : kernel_(std::move(kernel)) {}

  absl::Status Compute(KernelContext& context) override {
    bool same = !inputs_.empty();
    for (int i = 0; same && i < context.num_inputs(); ++i)
      same = IsSame(inputs_[i], context.input(i));
    if (same) {
      changes_ = 0;
      for (int i = 0; i < context.num_outputs(); ++i)
        context.output(i) = outputs_[i];
      return absl::OkStatus();
    }
    inputs_.clear();
    outputs_.clear();
    if (changes_ >= kMaxChangesInARow) return kernel_->Compute(context);
    ++changes_;
    std::vector<Tensor> inputs;
    inputs.reserve(context.num_inputs());
    for (int i = 0; i < context.num_inputs(); ++i)
      inputs.push_back(context.input(i));
    TROUPE_RETURN_IF_ERROR(kernel_->Compute(context));
    inputs_ = std::move(inputs);
    for (int i = 0; i < context.num_outputs(); ++i)
      outputs_.push_back(context.output(i));
    return absl::OkStatus();
  }

 private:
  std::unique_ptr<Kernel> kernel_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  int changes_ = 0;
};

class AssumingKernel final : public Kernel {
 public:
  AssumingKernel(KernelSetup setup, int index)
      : setup_(std::move(setup)), index_(index) {}

  absl::Status Remake() {
    KernelSetup setup = setup_;
    setup.input_is_constant[index_] = changes_ <= kMaxChangesInARow;
    TROUPE_ASSIGN_OR_RETURN(kernel_,
                            setup.environment.device->kernels().Create(setup));
    return absl::OkStatus();
  }

  absl::Status Compute(KernelContext& context) override {
    if (changes_ > kMaxChangesInARow) return kernel_->Compute(context);
    if (IsSame(held_, context.input(index_))) {
      changes_ = 0;
      return kernel_->Compute(context);
    }
    ++changes_;
    if (held_.has_value()) TROUPE_RETURN_IF_ERROR(Remake());
    held_ = changes_ <= kMaxChangesInARow ? context.input(index_) : Tensor();
    return kernel_->Compute(context);
  }

 private:
  const KernelSetup setup_;
  const int index_;
  std::unique_ptr<Kernel> kernel_;
  Tensor held_;
  int changes_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> Memoized(std::unique_ptr<Kernel> kernel) {
  return std::make_unique<MemoizedKernel>(std::move(kernel));
}

absl::StatusOr<std::unique_ptr<Kernel>> AssumingConstantInput(
    const KernelSetup& setup, int index) {
  if (index < 0 || index >= std::ssize(setup.input_types))
    return InvalidArgument("the node has no input ", index);
  auto kernel = std::make_unique<AssumingKernel>(setup, index);
  TROUPE_RETURN_IF_ERROR(kernel->Remake());
  return kernel;
}

}  // namespace troupe
