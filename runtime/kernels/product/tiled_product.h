// A float matrix product with no set-up and no heap memory. It keeps a tile of
// the result in registers, and finishes the tile there.
#ifndef TROUPE_RUNTIME_KERNELS_PRODUCT_TILED_PRODUCT_H_
#define TROUPE_RUNTIME_KERNELS_PRODUCT_TILED_PRODUCT_H_

#include <cstdint>

#include "runtime/kernels/product/product.h"

namespace troupe {

// The right operand is read in panels of this many columns.
inline constexpr int64_t kPanelWidth = 16;
inline constexpr int64_t kTileHeight = 6;

constexpr int64_t PanelCount(int64_t columns) {
  return (columns + kPanelWidth - 1) / kPanelWidth;
}

// Writes `b` as [PanelCount(columns), depth, kPanelWidth], padded with zeros.
void PackPanels(MatrixView<float> b, int64_t depth, int64_t columns,
                float* packed);

// Runs on the calling thread. No size may be zero.
void MultiplyTiled(const Product<float>& product);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_PRODUCT_TILED_PRODUCT_H_
