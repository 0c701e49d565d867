// The 8-bit floats and the 4-bit integers, each of which takes a byte.
#ifndef TROUPE_RUNTIME_KERNELS_COMMON_SMALL_TYPES_H_
#define TROUPE_RUNTIME_KERNELS_COMMON_SMALL_TYPES_H_

#include <cstdint>

#include "runtime/core/dtype.h"

namespace troupe {

// The value of an element of one of these types.
double DecodeSmall(DType dtype, uint8_t bits);

// Rounds to the nearest 8-bit float, ties to even. What is too large becomes an
// infinity, or NaN in a type that has none.
uint8_t EncodeFloat8(DType dtype, double value);

// The stored bits of an 8-bit float's fraction.
int Float8FractionBits(DType dtype);

// A type of NumPy's that holds every value of a quantised type or of one of
// these. Any other type is returned as it is.
DType OrdinaryType(DType dtype);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_COMMON_SMALL_TYPES_H_
