// Finding the elements that a product need not skip, and whether to try.
#ifndef TROUPE_RUNTIME_KERNELS_PRODUCT_NONZEROS_H_
#define TROUPE_RUNTIME_KERNELS_PRODUCT_NONZEROS_H_

#include <cstdint>

#include "runtime/kernels/product/product.h"

namespace troupe {

// A bit for each of some consecutive elements, set for those that are not zero.
using Nonzeros = uint64_t;
inline constexpr int64_t kNonzerosWidth = 64;

// Fills nonzeros[0, rows). `columns` is at most kNonzerosWidth.
void FindNonzeros(MatrixView<float> matrix, int64_t rows, int64_t columns,
                  Nonzeros* nonzeros);

// The share of elements that are not zero, judged from a fixed sample.
double EstimateDensity(MatrixView<float> matrix, int64_t rows, int64_t columns);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_PRODUCT_NONZEROS_H_
