// From a DType known at run time to a C++ type:
//
//   return Dispatch(FloatTypes(), x.dtype(), [&]<typename T>() {
//     ...
//     return absl::OkStatus();
//   });
//
// Each type in a list is another copy of the code to compile. Narrow types are
// served by Widened (widen.h), and code that only moves elements dispatches on
// their size.
#ifndef TROUPE_RUNTIME_KERNELS_COMMON_DISPATCH_H_
#define TROUPE_RUNTIME_KERNELS_COMMON_DISPATCH_H_

#include <complex>
#include <cstdint>
#include <string>

#include "runtime/core/status.h"

namespace troupe {

template <typename... Types>
struct TypeList {};

using FloatTypes = TypeList<float, double>;
using IndexTypes = TypeList<int32_t, int64_t>;
using NumberTypes = TypeList<float, double, int32_t, int64_t>;
using IntegerTypes = TypeList<int8_t, int16_t, int32_t, int64_t, uint8_t,
                              uint16_t, uint32_t, uint64_t>;

inline absl::Status UnsupportedType(DType dtype) {
  return Unimplemented("dtype ", dtype, " is not supported by this op");
}

// Returns what `visit.operator()<T>()` returns, a Status or StatusOr, or
// UNIMPLEMENTED naming a type that is not in the list.
template <typename First, typename... Rest, typename Visitor>
auto Dispatch(TypeList<First, Rest...> /*types*/, DType dtype,
              const Visitor& visit)
    -> decltype(visit.template operator()<First>()) {
  if (dtype == kDTypeOf<First>) return visit.template operator()<First>();
  if constexpr (sizeof...(Rest) == 0) {
    return UnsupportedType(dtype);
  } else {
    return Dispatch(TypeList<Rest...>(), dtype, visit);
  }
}

// Visits a type that can stand for `dtype` when elements are only assigned.
template <typename Visitor>
auto DispatchBySize(DType dtype, const Visitor& visit)
    -> decltype(visit.template operator()<uint8_t>()) {
  if (dtype == DType::kString) return visit.template operator()<std::string>();
  if (dtype == DType::kVariant) return visit.template operator()<VariantPtr>();
  if (dtype == DType::kResource) return UnsupportedType(dtype);
  switch (ElementSize(dtype)) {
    case 1:
      return visit.template operator()<uint8_t>();
    case 2:
      return visit.template operator()<uint16_t>();
    case 4:
      return visit.template operator()<uint32_t>();
    case 8:
      return visit.template operator()<uint64_t>();
    case 16:
      return visit.template operator()<std::complex<double>>();
    default:
      return UnsupportedType(dtype);
  }
}

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_COMMON_DISPATCH_H_
