// Reading the small integer inputs that steer an op: axes, sizes and shapes.
// `what` names the input in an error.
#ifndef TROUPE_RUNTIME_KERNELS_COMMON_ARGUMENTS_H_
#define TROUPE_RUNTIME_KERNELS_COMMON_ARGUMENTS_H_

#include <cstdint>

#include "runtime/device/kernel.h"

namespace troupe {

// Every element of an int32 or int64 tensor of any shape.
absl::StatusOr<Shape> ReadInts(const Tensor& tensor, absl::string_view what);

// As ReadInts, for a tensor that must be a vector.
absl::StatusOr<Shape> ReadIntVector(const Tensor& tensor,
                                    absl::string_view what);

// The one element of an int32 or int64 tensor.
absl::StatusOr<int64_t> ReadInt(const Tensor& tensor, absl::string_view what);

// `axis`, which may count from the end, as an index below `rank`.
absl::StatusOr<int> NormalizeAxis(int64_t axis, int rank);

absl::Status ExpectRank(const Tensor& tensor, int rank, absl::string_view what);
absl::Status ExpectRankAtLeast(const Tensor& tensor, int rank,
                               absl::string_view what);
absl::Status ExpectShape(const Tensor& tensor, absl::Span<const int64_t> shape,
                         absl::string_view what);

// The product of dimensions [begin, end).
inline int64_t DimProduct(const Shape& shape, int begin, int end) {
  int64_t product = 1;
  for (int axis = begin; axis < end; ++axis) product *= shape[axis];
  return product;
}

// Sets an int32 or int64 output of the given shape. A value that int32 cannot
// hold is an error.
absl::Status SetIntOutput(KernelContext& context, int index,
                          absl::Span<const int64_t> shape,
                          absl::Span<const int64_t> values);
inline absl::Status SetIntVectorOutput(KernelContext& context, int index,
                                       absl::Span<const int64_t> values) {
  return SetIntOutput(context, index, {static_cast<int64_t>(values.size())},
                      values);
}

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_COMMON_ARGUMENTS_H_
