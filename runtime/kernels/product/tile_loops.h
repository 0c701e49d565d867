// The innermost loops of every float product and convolution. They keep a tile
// of the result in registers, and finish the tile there.
#ifndef TROUPE_RUNTIME_KERNELS_PRODUCT_TILE_LOOPS_H_
#define TROUPE_RUNTIME_KERNELS_PRODUCT_TILE_LOOPS_H_

#include <cstdint>

#include "runtime/kernels/product/product.h"
#include "runtime/kernels/vector/isa.h"

namespace troupe {

// The right operand is read in panels of this many columns, which with the rows
// of a tile fill three quarters of the registers.
constexpr int64_t PanelWidthOf(Isa isa) {
  return isa == Isa::kAvx512 ? 64 : 16;
}
inline constexpr int64_t kTileHeight = 6;

// So few rows would leave the multipliers idle with one panel.
constexpr int64_t PanelsAtOnce(Isa isa, int64_t rows) {
  if (isa == Isa::kAvx512) return rows == 1 ? 2 : 1;
  return rows == 1 ? 4 : rows == 2 ? 2 : 1;
}

// Where the rows and the terms of a left operand lie, and the rows of a result,
// if strides cannot say that. Each list holds offsets in floats, and may be
// null. So a convolution is a product whose left operand is the image itself.
struct Gather {
  const int64_t* a_rows = nullptr;
  const int64_t* out_rows = nullptr;
  // The terms of a row come in runs of equal length, which start here.
  const int64_t* a_runs = nullptr;
  int64_t runs = 1;
};

// Some rows of the left operand, times a panel of the right or PanelsAtOnce
// whole ones.
struct Strip {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t run_depth = 0;  // The terms in each run.
  Gather gather;
  bool holds_pairs = false;  // As in Product.

  const float* a = nullptr;
  int64_t a_stride = 0;  // From row to row.
  int64_t a_step = 1;    // From term to term.
  // Whole vectors are read of it, even past the last column.
  const float* b = nullptr;
  int64_t b_step = 0;
  int64_t panel_stride = 0;
  // Optional: as many floats as a panel has, which will be wanted next.
  const float* next_b = nullptr;
  Upcoming* upcoming = nullptr;  // Optional, and used if there is no `next_b`.

  // The left operand's rows lie one after another, and neither they nor the
  // result are likely to be in this core's cache.
  bool is_from_afar = false;
  bool is_first_panel = false;

  float* out = nullptr;
  int64_t out_stride = 0;
  const float* addend = nullptr;  // These are as in Product.
  const float* bias = nullptr;
  Activation activation = Activation::kNone;
};

template <Isa>
void MultiplyStrip(const Strip& strip);

// to[i * to_stride + j] = from[i * row_stride + j * column_stride], where one
// of those strides is 1. Each row is padded with zeros to whole vectors.
template <Isa>
void CopyBlock(const float* from, int64_t row_stride, int64_t column_stride,
               int64_t rows, int64_t columns, float* to, int64_t to_stride);

// to[i * to_stride + j] = from[i * stride + j] * factors[j], padded likewise.
template <Isa>
void ScaleRows(const float* from, int64_t stride, int64_t rows, int64_t columns,
               const float* factors, float* to, int64_t to_stride);

// A product that takes less time than cutting it into strips. Its result is at
// most a vector wide, and its operands are plain floats.
inline constexpr int64_t kMostTinyDepth = 16;
template <Isa>
void MultiplyTiny(const Product<float>& product);

template <Isa>
float Dot(const float* a, const float* b, int64_t count);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_PRODUCT_TILE_LOOPS_H_
