#include "runtime/kernels/state/holder.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "runtime/kernels/state/handle.h"

namespace troupe {

// Follows every handle in a value, and finds how deep each holder would lie.
class Holder::Descent {
 public:
  explicit Descent(const Holder& top) : top_(top) {}

  // The elements of `tensor` lie at `level`.
  absl::Status Visit(const Tensor& tensor, int level) {
    if (!tensor.has_value()) return absl::OkStatus();
    if (tensor.dtype() == DType::kResource) {
      for (const ResourcePtr& resource : tensor.flat<ResourcePtr>())
        TROUPE_RETURN_IF_ERROR(Visit(resource, level));
    } else if (tensor.dtype() == DType::kVariant) {
      for (const VariantPtr& variant : tensor.flat<VariantPtr>())
        TROUPE_RETURN_IF_ERROR(Visit(variant, level));
    }
    return absl::OkStatus();
  }

  // A chain may also grow at its inner end, where only these levels tell how
  // long it already is.
  void RecordLevels() const {
    for (const auto& [holder, level] : holders_) {
      int known = holder->level_.load();
      while (known < level &&
             !holder->level_.compare_exchange_weak(known, level)) {
      }
    }
  }

 private:
  absl::Status Visit(const ResourcePtr& resource, int level) {
    const auto holder = std::dynamic_pointer_cast<Holder>(resource);
    if (holder == nullptr) return absl::OkStatus();
    if (holder.get() == &top_) {
      return InvalidArgument("'", top_.name(),
                             "' cannot hold a handle that leads back to "
                             "itself, as it could never be freed");
    }
    if (!Deepens(holders_[holder], level)) return absl::OkStatus();
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Tensor> held,
                            holder->HeldObjects());
    return VisitWithin(held, level);
  }

  absl::Status Visit(const VariantPtr& variant, int level) {
    if (variant == nullptr || !variant->may_hold_handles ||
        !Deepens(variants_[variant], level))
      return absl::OkStatus();
    return VisitWithin(variant->items, level);
  }

  // `tensors` are what something at `level` holds.
  absl::Status VisitWithin(const std::vector<Tensor>& tensors, int level) {
    if (level > kMaxNesting) {
      return InvalidArgument("with this value in '", top_.name(),
                             "', resources would be nested more than ",
                             kMaxNesting, " deep; keep the handles in a list");
    }
    for (const Tensor& tensor : tensors)
      TROUPE_RETURN_IF_ERROR(Visit(tensor, level + 1));
    return absl::OkStatus();
  }

  // What many paths lead to is followed again only from a greater depth.
  static bool Deepens(int& known, int level) {
    if (level <= known) return false;
    known = level;
    return true;
  }

  const Holder& top_;
  absl::flat_hash_map<std::shared_ptr<Holder>, int> holders_;
  absl::flat_hash_map<VariantPtr, int> variants_;
};

absl::Status Holder::Admit(const Tensor& value) {
  Descent descent(*this);
  TROUPE_RETURN_IF_ERROR(descent.Visit(value, level_.load() + 1));
  descent.RecordLevels();
  return absl::OkStatus();
}

namespace {

class StoringKernel final : public Kernel {
 public:
  explicit StoringKernel(std::unique_ptr<Kernel> kernel)
      : kernel_(std::move(kernel)) {}

  absl::Status Compute(KernelContext& context) override {
    // The kernel itself refuses a handle of the wrong kind.
    if (auto* holder = dynamic_cast<Holder*>(ResourceOf(context.input(0)))) {
      for (int i = 1; i < context.num_inputs(); ++i)
        TROUPE_RETURN_IF_ERROR(holder->Admit(context.input(i)));
    }
    return kernel_->Compute(context);
  }

 private:
  const std::unique_ptr<Kernel> kernel_;
};

}  // namespace

KernelFactory Storing(KernelFactory factory) {
  return [factory = std::move(factory)](
             KernelSetup& setup) -> absl::StatusOr<std::unique_ptr<Kernel>> {
    const bool may_store_handles = std::any_of(
        setup.input_types.begin() + 1, setup.input_types.end(), CanOwnObjects);
    TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Kernel> kernel, factory(setup));
    if (!may_store_handles) return kernel;
    return std::make_unique<StoringKernel>(std::move(kernel));
  };
}

}  // namespace troupe
