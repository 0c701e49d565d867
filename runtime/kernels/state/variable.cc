#include "runtime/kernels/state/variable.h"

namespace troupe {

// The old Variable op cannot tell a scalar from an unknown shape, and a
// resource variable's first assignment is never checked.
PartialShape Variable::FirstShape(absl::string_view op,
                                  const Attributes& attrs) {
  const bool checked = op == "VariableV2" || op == "TemporaryVariable";
  return checked ? attrs.Shape("shape") : PartialShape();
}

absl::StatusOr<Shape> Variable::shape() {
  const LockGuard hold(lock_);
  if (!value_.has_value()) return WhyNot(DType::kInvalid);
  return value_.shape();
}

bool Variable::IsInitialized() {
  const LockGuard hold(lock_);
  return value_.has_value();
}

absl::Status Variable::Assign(Tensor value, bool validate_shape,
                              Allocator& allocator) {
  const DType dtype = value.dtype();
  const bool aliased = sharing_ == Sharing::kAliased && IsPlain(dtype);
  if (aliased) TROUPE_RETURN_IF_ERROR(ToHost(value));
  const bool can_adopt = aliased ? value.IsSoleOwner() : !value.IsVolatile();

  const LockGuard hold(lock_);
  if (value_.has_value() && value_.dtype() != dtype) return WhyNot(dtype);
  if (validate_shape) TROUPE_RETURN_IF_ERROR(CheckAssignedShape(value.shape()));

  if (value_.has_value() && value_.size() == value.size() && CanOverwrite() &&
      !value_.IsOnDevice()) {
    const bool is_watched = !value_.IsSoleOwner();
    if (is_watched || !can_adopt) {
      if (value_.raw() != value.raw()) {
        CopyElements(dtype, value.raw(), value_.raw(), value.size());
      }
      return value_.Reshape(value.shape());
    }
  }
  if (!can_adopt) {
    TROUPE_ASSIGN_OR_RETURN(value, allocator.Copy(value));
  }
  if (aliased) value.MarkAliased();
  value_ = std::move(value);
  return absl::OkStatus();
}

void Variable::Clear() {
  const LockGuard hold(lock_);
  value_.Reset();
  is_vacated_ = false;
}

std::vector<Tensor> Variable::Capture() {
  const LockGuard hold(lock_);
  if (!value_.has_value()) return {};
  return {value_};
}

void Variable::Vacate(int64_t bytes) {
  Tensor old;  // Freed outside the lock.
  const LockGuard hold(lock_);
  if (!value_.has_value() || !value_.IsSoleOwner() ||
      BytesWithCharacters(value_) < bytes)
    return;
  old = std::move(value_);
  is_vacated_ = true;
}

absl::Status Variable::Install(std::vector<Tensor> parts,
                               Allocator& allocator) {
  if (parts.size() != 1)
    return InvalidArgument("a variable has one value, not ", parts.size());
  return Assign(std::move(parts[0]), /*validate_shape=*/false, allocator);
}

absl::StatusOr<std::vector<Tensor>> Variable::HeldObjects() {
  const LockGuard hold(lock_);
  if (!CanOwnObjects(value_.dtype())) return std::vector<Tensor>();
  return std::vector{value_};
}

absl::Status Variable::WhyNot(DType dtype) const {
  if (!value_.has_value() && is_vacated_) {
    return FailedPrecondition("the variable '", name(),
                              "' is being restored, or that was cut short; use "
                              "it when a restore has ended");
  }
  if (!value_.has_value()) {
    return FailedPrecondition("the variable '", name(),
                              "' is uninitialized; run its initializer or "
                              "restore a checkpoint first");
  }
  return InvalidArgument("the variable '", name(), "' holds ", value_.dtype(),
                         ", not ", dtype);
}

absl::Status Variable::CheckAssignedShape(const Shape& shape) const {
  if (value_.has_value() ? value_.shape() == shape
                         : first_shape_.Accepts(shape)) {
    return absl::OkStatus();
  }
  return InvalidArgument(
      "cannot assign a value of shape ", shape, " to the variable '", name(),
      "' of shape ",
      value_.has_value() ? PartialShape(value_.shape()) : first_shape_);
}

}  // namespace troupe
