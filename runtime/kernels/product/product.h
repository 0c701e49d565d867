// The description of one matrix product, shared by the code that computes them.
#ifndef TROUPE_RUNTIME_KERNELS_PRODUCT_PRODUCT_H_
#define TROUPE_RUNTIME_KERNELS_PRODUCT_PRODUCT_H_

#include <cstdint>

#include "runtime/kernels/product/activation.h"

namespace troupe {

// Element (i, j) is data[i * row_stride + j * column_stride]. One of the
// strides is 1.
template <typename T>
struct MatrixView {
  MatrixView Transposed() const { return {data, column_stride, row_stride}; }

  const T* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
};

// Some rows of floats that will be wanted soon. A product's tiles fetch them
// into the cache while they compute, a column of cache lines at a time.
struct Upcoming {
  // All of a matrix.
  static Upcoming Of(MatrixView<float> matrix, int64_t rows, int64_t columns) {
    return matrix.column_stride == 1
               ? Upcoming{matrix.data, rows, columns, matrix.row_stride}
               : Upcoming{matrix.data, columns, rows, matrix.column_stride};
  }

  const float* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;  // That are left.
  int64_t stride = 0;
  int64_t next_row = 0;
  Upcoming* then = nullptr;
};

// Factors for a left operand whose rows are whole. Each run of `rows` rows has
// one for every term, as the pixels of an image have one for every channel.
struct Gate {
  const float* factors = nullptr;
  int64_t rows = 1;
  int64_t first_row = 0;  // Of this part of the product.
};

// out = activation(a * b + addend + bias)
template <typename T>
struct Product {
  // The part that starts at a row and a column of the result.
  Product From(int64_t row, int64_t column) const {
    Product part = *this;
    const int64_t offset = row * out_stride + column;
    part.rows -= row;
    part.columns -= column;
    part.a.data += row * a.row_stride;
    if (b.data != nullptr) part.b.data += column * b.column_stride;
    part.out += offset;
    part.gate.first_row += row;
    if (addend != nullptr) part.addend += offset;
    if (bias != nullptr) part.bias += column;
    if (packed_b != nullptr) part.packed_b += column * depth;
    return part;
  }

  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  MatrixView<T> a;  // rows x depth
  MatrixView<T> b;  // depth x columns
  T* out = nullptr;
  int64_t out_stride = 0;     // From row to row.
  const T* addend = nullptr;  // Optional. Laid out as `out`, which it may be.
  const T* bias = nullptr;    // Optional. One for each column.

  // For float only.
  Activation activation = Activation::kNone;
  const float* packed_b = nullptr;  // Optional: `b` after PackPanels.
  bool holds_pairs = false;         // Whether `a` and `b` are from PairTerms.
  Upcoming* upcoming = nullptr;     // Optional, and only on one thread.
  Gate gate;                        // Optional.
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_PRODUCT_PRODUCT_H_
