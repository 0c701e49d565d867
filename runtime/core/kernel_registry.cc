#include "runtime/core/kernel_registry.h"

#include <algorithm>
#include <utility>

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
  TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Kernel> kernel, (*factory)(setup));
  TROUPE_RETURN_IF_ERROR(setup.status);
  return kernel;
}

}  // namespace troupe
