#ifndef TROUPE_RUNTIME_KERNELS_STATE_VARIABLE_H_
#define TROUPE_RUNTIME_KERNELS_STATE_VARIABLE_H_

#include <string>
#include <utility>

#include "runtime/core/mutex.h"
#include "runtime/device/string_memory.h"
#include "runtime/kernels/state/handle.h"
#include "runtime/kernels/state/holder.h"
#include "runtime/kernels/state/movable_state.h"

namespace troupe {

// A tensor that steps change. Reads share its buffer and never copy. The two
// kinds differ in what such a read sees of later writes. Either
// may live on a device, and moves to the host when a CPU kernel needs its
// elements. Thread-safe.
class ABSL_LOCKABLE Variable final : public Holder, public MovableState {
 public:
  static constexpr char kKind[] = "variable";

  enum class Sharing {
    // A resource variable. Reads are snapshots: a write copies the buffer first
    // if anyone else holds it.
    kCopyOnWrite,
    // A reference variable. Writes go into the buffer whoever holds it. Strings
    // are the exception, as overwriting one frees memory under its readers.
    kAliased,
  };

  // `first_shape` is what a validated assignment expects while there is no
  // value.
  Variable(std::string name, Sharing sharing, PartialShape first_shape = {})
      : Holder(std::move(name)),
        sharing_(sharing),
        first_shape_(std::move(first_shape)) {}

  // That of the variables which a node of `op` makes.
  static PartialShape FirstShape(absl::string_view op, const Attributes& attrs);

  // These lock for themselves. Reading a variable that has no value is
  // FAILED_PRECONDITION, and using it as another dtype is INVALID_ARGUMENT.
  absl::Status Read(DType dtype, Tensor& value) {
    const LockGuard hold(lock_);
    if (!Holds(dtype)) [[unlikely]]
      return WhyNot(dtype);
    if (sharing_ == Sharing::kAliased) TROUPE_RETURN_IF_ERROR(MoveToHost());
    value = value_;
    return absl::OkStatus();
  }
  absl::StatusOr<Shape> shape();
  bool IsInitialized();
  absl::Status Assign(Tensor value, bool validate_shape, Allocator& allocator);
  void Clear() override;
  std::vector<Tensor> Capture() override;
  void Vacate(int64_t bytes) override;
  absl::Status Install(std::vector<Tensor> parts,
                       Allocator& allocator) override;

  // Returns `use(const Tensor&)` of the value. While the variable has only ever
  // been assigned, such calls run at once on snapshots. Later they hold the
  // lock, since a snapshot would make an update copy the whole value.
  template <typename Use>
  absl::Status Inspect(DType dtype, const Use& use) {
    LockGuard hold(lock_);
    if (!Holds(dtype)) [[unlikely]]
      return WhyNot(dtype);
    TROUPE_RETURN_IF_ERROR(MoveToHost());
    if (is_updated_in_place_) return use(value_);
    const Tensor snapshot = value_;
    hold.unlock();
    return use(snapshot);
  }

  // An optimizer holds any number of variables, which the analysis cannot
  // follow.
  void lock() ABSL_NO_THREAD_SAFETY_ANALYSIS { lock_.lock(); }
  void unlock() ABSL_NO_THREAD_SAFETY_ANALYSIS { lock_.unlock(); }

  // The value, to be changed in place while the caller holds the lock.
  absl::StatusOr<Tensor*> Writable(DType dtype, Allocator& allocator) {
    lock_.AssertHeld();
    if (!Holds(dtype)) [[unlikely]]
      return WhyNot(dtype);
    TROUPE_RETURN_IF_ERROR(MoveToHost());
    if (!CanOverwrite() || HasUncountedStrings(value_)) [[unlikely]] {
      TROUPE_ASSIGN_OR_RETURN(value_, allocator.Copy(value_));
    }
    is_updated_in_place_ = true;
    return &value_;
  }

  // The value wherever it lives, if there is one. An accelerator's kernel may
  // put another in its place while it holds the lock.
  Tensor& Held() {
    lock_.AssertHeld();
    return value_;
  }

 private:
  absl::Status MoveToHost() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    if (!value_.IsOnDevice()) [[likely]]
      return absl::OkStatus();
    TROUPE_RETURN_IF_ERROR(ToHost(value_));
    if (sharing_ == Sharing::kAliased) value_.MarkAliased();
    return absl::OkStatus();
  }
  absl::StatusOr<std::vector<Tensor>> HeldObjects() override;
  bool Holds(DType dtype) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    return value_.has_value() && value_.dtype() == dtype;
  }
  bool CanOverwrite() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    return value_.IsAliased() || value_.IsSoleOwner();
  }
  absl::Status WhyNot(DType dtype) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  absl::Status CheckAssignedShape(const Shape& shape) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  const Sharing sharing_;
  const PartialShape first_shape_;
  SpinLock lock_;
  Tensor value_ ABSL_GUARDED_BY(lock_);
  bool is_updated_in_place_ ABSL_GUARDED_BY(lock_) = false;
  // Why there is no value, if there is none.
  bool is_vacated_ ABSL_GUARDED_BY(lock_) = false;
};

// A large constant is kept as a variable that no graph has a handle of.
inline absl::StatusOr<std::shared_ptr<Variable>> OpenLargeConstant(
    ResourceStore& resources, const std::string& key) {
  // TensorFlow's containers cannot start with an underscore.
  return resources.FindOrCreate<Variable>("_constants", key,
                                          Variable::Sharing::kCopyOnWrite);
}

// Runs `change(Tensor&)` on the variable of input 0 under its lock. If that
// succeeds and the op has an output, the output is the reference.
template <typename Change>
absl::Status UpdateVariable(KernelContext& context, DType dtype,
                            const Change& change) {
  TROUPE_ASSIGN_OR_RETURN(Variable * variable,
                          Follow<Variable>(context.input(0)));
  {
    const LockGuard hold(*variable);
    TROUPE_ASSIGN_OR_RETURN(
        Tensor * value,
        variable->Writable(dtype, context.device().allocator()));
    TROUPE_RETURN_IF_ERROR(change(*value));
  }
  if (context.num_outputs() > 0) context.ForwardInput(0, 0);
  return absl::OkStatus();
}

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_STATE_VARIABLE_H_
