#include "runtime/device/kernel_registry.h"

#include <algorithm>
#include <utility>

#include "runtime/device/string_memory.h"

namespace troupe {
namespace {

class FunctionKernel final : public Kernel {
 public:
  FunctionKernel(KernelSetup& /*setup*/, KernelFunction function)
      : function_(function) {}
  absl::Status Compute(KernelContext& context) override {
    return function_(context);
  }

 private:
  KernelFunction function_;
};

// Counts the characters of a kernel's string outputs against the memory limit.
class StringCountingKernel final : public Kernel {
 public:
  explicit StringCountingKernel(std::unique_ptr<Kernel> kernel)
      : kernel_(std::move(kernel)) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_RETURN_IF_ERROR(kernel_->Compute(context));
    for (int i = 0; i < context.num_outputs(); ++i) {
      if (context.output(i).dtype() == DType::kString)
        TROUPE_RETURN_IF_ERROR(CountStrings(context.output(i)));
    }
    return absl::OkStatus();
  }

 private:
  const std::unique_ptr<Kernel> kernel_;
};

}  // namespace

KernelFactory KernelOf(KernelFunction function) {
  return KernelOf<FunctionKernel>(function);
}

void KernelRegistry::Add(const std::string& op, KernelFactory factory) {
  factories_[op] = std::move(factory);
}

const KernelFactory* KernelRegistry::Find(const std::string& op) const {
  if (const auto found = factories_.find(op); found != factories_.end())
    return &found->second;
  return parent_ != nullptr ? parent_->Find(op) : nullptr;
}

std::vector<std::string> KernelRegistry::OpNames() const {
  std::vector<std::string> names;
  if (parent_ != nullptr) names = parent_->OpNames();
  for (const auto& [op, factory] : factories_) names.push_back(op);
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

absl::StatusOr<std::unique_ptr<Kernel>> KernelRegistry::Create(
    KernelSetup& setup) const {
  const KernelFactory* factory = Find(setup.op);
  if (factory == nullptr)
    return Unimplemented("there is no kernel for op ", setup.op);
  // A factory may change its setup.
  const bool makes_strings =
      std::ranges::count(setup.output_types, DType::kString) > 0;
  TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Kernel> kernel, (*factory)(setup));
  TROUPE_RETURN_IF_ERROR(setup.status);
  if (!makes_strings) return kernel;
  return std::make_unique<StringCountingKernel>(std::move(kernel));
}

}  // namespace troupe
