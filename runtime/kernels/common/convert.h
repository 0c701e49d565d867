#ifndef TROUPE_RUNTIME_KERNELS_COMMON_CONVERT_H_
#define TROUPE_RUNTIME_KERNELS_COMMON_CONVERT_H_

#include "runtime/core/status.h"
#include "runtime/core/tensor.h"

namespace troupe {

// Fills `to` with the elements of `from`, which has as many, converted as the
// Cast op does. Types other than numbers and bool are UNIMPLEMENTED.
absl::Status ConvertElements(const Tensor& from, Tensor& to);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_COMMON_CONVERT_H_
