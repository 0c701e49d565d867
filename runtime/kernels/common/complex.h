// Complex numbers, for kernels that treat them apart.
#ifndef TROUPE_RUNTIME_KERNELS_COMMON_COMPLEX_H_
#define TROUPE_RUNTIME_KERNELS_COMMON_COMPLEX_H_

#include <complex>

#include "runtime/device/kernel.h"

namespace troupe {

constexpr bool IsComplex(DType dtype) {
  return dtype == DType::kComplex64 || dtype == DType::kComplex128;
}

// The type of a complex number's two parts. Any other type is its own.
constexpr DType PartType(DType dtype) {
  return dtype == DType::kComplex64    ? DType::kFloat
         : dtype == DType::kComplex128 ? DType::kDouble
                                       : dtype;
}

// A view of a complex tensor as a vector of its parts, for what is linear in
// them. Any other tensor is given as it is.
inline Tensor PartsOf(const Tensor& tensor) {
  if (!IsComplex(tensor.dtype())) return tensor;
  return tensor.Reinterpreted(PartType(tensor.dtype()), {2 * tensor.size()});
}

// A copy with the conjugates of a complex tensor; any other tensor itself.
absl::StatusOr<Tensor> Conjugated(const KernelContext& context,
                                  const Tensor& tensor);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_COMMON_COMPLEX_H_
