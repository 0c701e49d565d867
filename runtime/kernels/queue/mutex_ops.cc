// tf.CriticalSection. A lock is a value, which holds its mutex until it is
// consumed or dropped, so a step that fails lets go of it too.
#include <atomic>
#include <memory>
#include <utility>

#include "runtime/core/variant.h"
#include "runtime/kernels/queue/queue_kernels.h"
#include "runtime/kernels/queue/waiting_kernel.h"
#include "runtime/kernels/state/handle.h"

namespace troupe {
namespace {

struct Section final : public Resource {
  static constexpr char kKind[] = "mutex";

  using Resource::Resource;
  void Clear() override {}

  std::atomic<bool> is_taken{false};
};

class SectionLock final : public Resource {
 public:
  static constexpr char kKind[] = "lock of a mutex";

  explicit SectionLock(std::shared_ptr<Section> taken)
      : Resource(taken->name()), section_(std::move(taken)) {}
  ~SectionLock() override { Clear(); }

  void Clear() override {
    if (holds_.exchange(false)) section_->is_taken = false;
  }

 private:
  const std::shared_ptr<Section> section_;
  std::atomic<bool> holds_{true};
};

class SectionHandle final : public Kernel {
 public:
  explicit SectionHandle(KernelSetup& setup) : name_(setup.name) {
    if (setup.attrs.String("shared_name") != kAnonymousName)
      handle_ = SharedHandle<Section>(setup);
  }

  absl::Status Compute(KernelContext& context) override {
    if (!handle_.has_value())
      return context.SetScalarOutput<ResourcePtr>(
          0, std::make_shared<Section>(name_));
    context.SetOutput(0, handle_);
    return absl::OkStatus();
  }

 private:
  const std::string name_;
  Tensor handle_;  // No value if each call makes a new mutex.
};

class EnterSection final : public WaitingKernel {
 public:
  explicit EnterSection(KernelSetup& /*setup*/) {}

  absl::Status Try(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(Section * section,
                            Follow<Section>(context.input(0)));
    is_waiting_ = section->is_taken.exchange(true);
    if (is_waiting_) return absl::OkStatus();
    auto lock = std::make_shared<Variant>();
    lock->kind = Variant::Kind::kOptional;
    lock->present = lock->may_hold_handles = true;
    lock->items = {Tensor::Scalar<ResourcePtr>(
        std::make_shared<SectionLock>(std::static_pointer_cast<Section>(
            context.input(0).scalar<ResourcePtr>())))};
    return context.SetScalarOutput(0, std::move(lock));
  }
};

absl::Status LeaveSection(KernelContext& context) {
  const Tensor& input = context.input(0);
  const Variant* variant =
      input.rank() == 0 ? input.scalar<VariantPtr>().get() : nullptr;
  if (variant == nullptr || variant->items.size() != 1 ||
      !variant->items[0].has_value())
    return InvalidArgument("mutex_lock must be the result of a MutexLock");
  TROUPE_ASSIGN_OR_RETURN(SectionLock * lock,
                          Follow<SectionLock>(variant->items[0]));
  lock->Clear();
  return absl::OkStatus();
}

}  // namespace

void AddMutexKernels(KernelRegistry& kernels) {
  kernels.Add("ConsumeMutexLock", LeaveSection);
  kernels.Add("MutexV2", KernelOf<SectionHandle>());
}

void AddLockKernel(WaitingFactories& factories) {
  factories["MutexLock"] = KernelOf<EnterSection>();
}

}  // namespace troupe
