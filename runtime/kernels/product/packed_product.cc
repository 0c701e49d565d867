// A complex product is a real one of twice the depth and twice the columns: the
// left operand and the result are read as their parts, and each element of the
// right one is packed as the 2 x 2 matrix that multiplies as it does.
#include "runtime/kernels/product/packed_product.h"

#include <algorithm>
#include <complex>
#include <cstring>
#include <type_traits>

#include "runtime/kernels/vector/isa.h"

namespace troupe {
namespace {

// All sizes count real numbers.
constexpr int64_t kSliverRows = 6;
constexpr int64_t kPackedDepth = 256;
constexpr int64_t kPackedColumns = 256;
template <typename Real>
constexpr int64_t kPanelWidth = 64 / sizeof(Real);

// Adds the product of a sliver and a panel to a whole tile.
template <typename Real>
[[gnu::noinline]] void AddWholeTile(const Real* sliver, const Real* panel,
                                    int64_t depth, Real* out, int64_t stride) {
  using Lanes [[gnu::vector_size(32)]] = Real;
  constexpr int kHalf = kPanelWidth<Real> / 2;
  const auto load = [](const Real* from) __attribute__((always_inline)) {
    Lanes lanes;
    std::memcpy(&lanes, from, sizeof(lanes));
    return lanes;
  };
  Lanes sums[kSliverRows][2];
#pragma GCC unroll 6
  for (int i = 0; i < kSliverRows; ++i) {
    sums[i][0] = load(out + i * stride);
    sums[i][1] = load(out + i * stride + kHalf);
  }
  for (int64_t k = 0; k < depth;
       ++k, sliver += kSliverRows, panel += 2 * kHalf) {
    const Lanes first = load(panel);
    const Lanes second = load(panel + kHalf);
#pragma GCC unroll 6
    for (int i = 0; i < kSliverRows; ++i) {
      sums[i][0] += sliver[i] * first;
      sums[i][1] += sliver[i] * second;
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < kSliverRows; ++i) {
    const Lanes first = sums[i][0];
    const Lanes second = sums[i][1];
    std::memcpy(out + i * stride, &first, sizeof(first));
    std::memcpy(out + i * stride + kHalf, &second, sizeof(second));
  }
}

template <typename Real>
[[gnu::noinline]] void AddSliver(const Real* sliver, const Real* panels,
                                 int64_t height, int64_t width, int64_t depth,
                                 Real* out, int64_t stride) {
  constexpr int64_t kWidth = kPanelWidth<Real>;
  for (int64_t j = 0; j < width; j += kWidth, panels += depth * kWidth) {
    if (height == kSliverRows && j + kWidth <= width) {
      AddWholeTile(sliver, panels, depth, out + j, stride);
      continue;
    }
    Real tile[kSliverRows][kWidth] = {};
    const size_t bytes = std::min(kWidth, width - j) * sizeof(Real);
    for (int64_t i = 0; i < height; ++i)
      std::memcpy(tile[i], out + i * stride + j, bytes);
    AddWholeTile(sliver, panels, depth, tile[0], kWidth);
    for (int64_t i = 0; i < height; ++i)
      std::memcpy(out + i * stride + j, tile[i], bytes);
  }
}

}  // namespace

template <typename T>
void AddPackedProduct(int64_t rows, int64_t columns, int64_t depth,
                      const PackedFactor<T>& a, const PackedFactor<T>& b,
                      bool subtract, T* out, int64_t out_stride) {
  using Real = decltype(std::real(T()));
  constexpr int64_t kParts = std::is_same_v<T, Real> ? 1 : 2;
  constexpr int64_t kWidth = kPanelWidth<Real>;
  auto* const panels = reinterpret_cast<Real*>(ThreadScratch(
      ScratchSlot::kProductRight, 2 * kPackedDepth * kPackedColumns));
  Real sliver[kPackedDepth * kSliverRows];
  const Real sign = subtract ? -1 : 1;
  const Real a_imaginary = a.conjugate ? -sign : sign;
  const Real b_imaginary = b.conjugate ? -1 : 1;
  for (int64_t left = 0; left < columns; left += kPackedColumns / kParts) {
    const int64_t width = std::min(kPackedColumns, (columns - left) * kParts);
    for (int64_t first = 0; first < depth; first += kPackedDepth / kParts) {
      const int64_t terms = std::min(kPackedDepth, (depth - first) * kParts);
      for (int64_t j = 0; j < (width + kWidth - 1) / kWidth * kWidth;
           j += kParts) {
        Real* to = panels + j / kWidth * terms * kWidth + j % kWidth;
        for (int64_t k = 0; k < terms / kParts; ++k, to += kParts * kWidth) {
          const T value = j < width
                              ? b.data[(first + k) * b.row_stride +
                                       (left + j / kParts) * b.column_stride]
                              : T();
          to[0] = std::real(value);
          if constexpr (kParts == 2) {
            to[1] = b_imaginary * value.imag();
            to[kWidth] = -to[1];
            to[kWidth + 1] = to[0];
          }
        }
      }
      for (int64_t top = 0; top < rows; top += kSliverRows) {
        const int64_t height = std::min(kSliverRows, rows - top);
        if (height < kSliverRows) std::fill_n(sliver, terms * kSliverRows, 0);
        for (int64_t i = 0; i < height; ++i) {
          Real* to = sliver + i;
          for (int64_t k = 0; k < terms / kParts; ++k) {
            const T value = a.data[(top + i) * a.row_stride +
                                   (first + k) * a.column_stride];
            to[0] = sign * std::real(value);
            if constexpr (kParts == 2)
              to[kSliverRows] = a_imaginary * value.imag();
            to += kParts * kSliverRows;
          }
        }
        AddSliver(sliver, panels, height, width, terms,
                  reinterpret_cast<Real*>(out + top * out_stride + left),
                  out_stride * kParts);
      }
    }
  }
}

// NOLINTBEGIN(bugprone-macro-parentheses): a type cannot have them.
#define TROUPE_PACKED_PRODUCT(T)                            \
  template void AddPackedProduct(int64_t, int64_t, int64_t, \
                                 const PackedFactor<T>&,    \
                                 const PackedFactor<T>&, bool, T*, int64_t)
// NOLINTEND(bugprone-macro-parentheses)
TROUPE_PACKED_PRODUCT(double);
TROUPE_PACKED_PRODUCT(std::complex<float>);
TROUPE_PACKED_PRODUCT(std::complex<double>);
#undef TROUPE_PACKED_PRODUCT

}  // namespace troupe
