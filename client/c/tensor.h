// Tensors across the C boundary.
#ifndef TROUPE_CLIENT_C_TENSOR_H_
#define TROUPE_CLIENT_C_TENSOR_H_

#include <optional>
#include <vector>

#include "client/c/status.h"
#include "runtime/core/tensor.h"

struct TF_Tensor {
  const troupe::Shape& shape() const {
    return string_shape ? *string_shape : elements.shape();
  }

  // The tensor itself; or, if `string_shape` is set, the bytes of an array of
  // TF_TString.
  troupe::Tensor elements;
  std::optional<troupe::Shape> string_shape;
};

namespace troupe::c {

// Shares numbers and copies strings.
absl::StatusOr<Tensor> FromC(const TF_Tensor* tensor);

// A copy that later writes by the caller do not reach.
absl::StatusOr<Tensor> CopyFromC(const TF_Tensor* tensor);

// Shares numbers and copies strings.
absl::StatusOr<TF_Tensor*> ViewToC(Tensor tensor);

// A tensor that the caller may write to: a copy, unless nobody else has it.
absl::StatusOr<TF_Tensor*> ToC(Tensor tensor);

// Writes all of `tensors` to `results`, or none.
absl::Status AllToC(absl::Span<Tensor> tensors, TF_Tensor** results);

// A negative rank is unknown, as is any negative dimension.
PartialShape ShapeFromC(const int64_t* dims, int rank);

// INVALID_ARGUMENT unless `rank` is the shape's.
absl::Status CopyShapeOut(const PartialShape& shape, int64_t* dims, int rank);

}  // namespace troupe::c

#endif  // TROUPE_CLIENT_C_TENSOR_H_
