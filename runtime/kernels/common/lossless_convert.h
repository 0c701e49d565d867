#ifndef TROUPE_RUNTIME_KERNELS_COMMON_LOSSLESS_CONVERT_H_
#define TROUPE_RUNTIME_KERNELS_COMMON_LOSSLESS_CONVERT_H_

#include "absl/status/statusor.h"
#include "runtime/core/tensor.h"

namespace troupe {

// A user's array as the type that a model wants, if no meaning is lost: a float
// may round to a narrower float but not overflow, and any other number must
// keep its exact value. Otherwise INVALID_ARGUMENT, which names the first value
// that does not fit. An array that has the type already is not copied.
absl::StatusOr<Tensor> ConvertLosslessly(const Tensor& array, DType dtype);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_COMMON_LOSSLESS_CONVERT_H_
