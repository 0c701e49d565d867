// Matrix products of doubles and of complex numbers.
#ifndef TROUPE_RUNTIME_KERNELS_PRODUCT_PACKED_PRODUCT_H_
#define TROUPE_RUNTIME_KERNELS_PRODUCT_PACKED_PRODUCT_H_

#include <cstdint>

namespace troupe {

// Element (i, j) is data[i * row_stride + j * column_stride], or its conjugate.
template <typename T>
struct PackedFactor {
  const T* data;
  int64_t row_stride;
  int64_t column_stride;
  bool conjugate = false;
};

// Adds a b to the row-major `out`, or subtracts it, on this thread. Each sum's
// terms are taken in order, so it does not matter how a product is cut up. T is
// double, or complex of float or double.
template <typename T>
void AddPackedProduct(int64_t rows, int64_t columns, int64_t depth,
                      const PackedFactor<T>& a, const PackedFactor<T>& b,
                      bool subtract, T* out, int64_t out_stride);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_PRODUCT_PACKED_PRODUCT_H_
