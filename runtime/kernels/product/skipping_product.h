// A float matrix product that skips the zeros of its left operand, of which a
// ReLU leaves about half.
#ifndef TROUPE_RUNTIME_KERNELS_PRODUCT_SKIPPING_PRODUCT_H_
#define TROUPE_RUNTIME_KERNELS_PRODUCT_SKIPPING_PRODUCT_H_

#include <cstdint>

#include "runtime/kernels/product/product.h"

namespace troupe {

// How many of the first columns are worth giving to MultiplySkippingZeros,
// judging by a sample of the left operand. It may be none.
int64_t ColumnsWorthSkippingZeros(const Product<float>& product);

// Runs on the calling thread, for such a number of columns. Zero times an
// infinity or a NaN is still NaN.
void MultiplySkippingZeros(const Product<float>& product);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_PRODUCT_SKIPPING_PRODUCT_H_
