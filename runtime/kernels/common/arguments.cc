#include "runtime/kernels/common/arguments.h"

#include <utility>

#include "runtime/kernels/common/dispatch.h"

namespace troupe {

absl::StatusOr<Shape> ReadInts(const Tensor& tensor, absl::string_view what) {
  if (tensor.dtype() == DType::kInt32)
    return Shape(tensor.data<int32_t>(),
                 tensor.data<int32_t>() + tensor.size());
  if (tensor.dtype() == DType::kInt64)
    return Shape(tensor.data<int64_t>(),
                 tensor.data<int64_t>() + tensor.size());
  return Unimplemented(what, " must be int32 or int64; dtype ", tensor.dtype(),
                       " is not supported");
}

absl::StatusOr<Shape> ReadIntVector(const Tensor& tensor,
                                    absl::string_view what) {
  TROUPE_RETURN_IF_ERROR(ExpectRank(tensor, 1, what));
  return ReadInts(tensor, what);
}

absl::StatusOr<int64_t> ReadInt(const Tensor& tensor, absl::string_view what) {
  if (tensor.size() != 1)
    return InvalidArgument(what, " must be one number, but has shape ",
                           tensor.shape());
  TROUPE_ASSIGN_OR_RETURN(const Shape values, ReadInts(tensor, what));
  return values[0];
}

absl::StatusOr<int> NormalizeAxis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    return InvalidArgument("axis ", axis, " is outside [", -rank, ", ", rank,
                           ")");
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

absl::Status ExpectRank(const Tensor& tensor, int rank,
                        absl::string_view what) {
  if (tensor.rank() == rank) return absl::OkStatus();
  return InvalidArgument(what, " must have rank ", rank, ", but has shape ",
                         tensor.shape());
}

absl::Status ExpectRankAtLeast(const Tensor& tensor, int rank,
                               absl::string_view what) {
  if (tensor.rank() >= rank) return absl::OkStatus();
  return InvalidArgument(what, " must have rank ", rank,
                         " or more, but has shape ", tensor.shape());
}

absl::Status ExpectShape(const Tensor& tensor, absl::Span<const int64_t> shape,
                         absl::string_view what) {
  if (absl::MakeConstSpan(tensor.shape()) == shape) return absl::OkStatus();
  return InvalidArgument(what, " must have shape ", shape, ", but has shape ",
                         tensor.shape());
}

absl::Status SetIntOutput(KernelContext& context, int index,
                          absl::Span<const int64_t> shape,
                          absl::Span<const int64_t> values) {
  TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                          context.AllocateOutput(index, shape));
  return Dispatch(IndexTypes(), output->dtype(), [&]<typename T>() {
    T* next = output->data<T>();
    for (int64_t value : values) {
      if (!std::in_range<T>(value))
        return InvalidArgument(value, " does not fit in int32; ask for int64");
      *next++ = static_cast<T>(value);
    }
    return absl::OkStatus();
  });
}

}  // namespace troupe
