#include "runtime/kernels/product/tile_loops.h"

#include <algorithm>
#include <utility>

#include "runtime/kernels/vector/simd.h"

namespace troupe {
namespace {

using simd::Floats;
using simd::kLanes;
using simd::Load;
using simd::Store;

constexpr int kPanelVectors = PanelWidthOf(kOwnIsa) / kLanes;
constexpr int kLineBytes = 64;

struct Lookahead {
  // Walks through what will be read next, a little with each term.
  const char* next;
  int64_t step;
  int64_t out = 0;  // From a tile's results to those that it is to fetch.
};

int64_t OutRow(const Strip& strip, int64_t row) {
  return strip.gather.out_rows != nullptr ? strip.gather.out_rows[row]
                                          : row * strip.out_stride;
}

template <bool kPairs>
[[gnu::always_inline]] inline void AddProducts(float left, Floats right,
                                               Floats& sum) {
#ifdef TROUPE_WIDE_VECTORS
  // As an intrinsic it would need its own -m flag, and so a third compilation.
  if constexpr (kPairs) {
    asm("vdpbf16ps %2, %1, %0"
        : "+v"(sum)
        : "v"(_mm512_set1_ps(left)), "v"(right));
    return;
  }
#endif
  sum += simd::Splat(left) * right;
}

template <bool kPairs, int kRows, int kVectors>
[[gnu::noinline]] void MultiplyTile(const Strip& strip, int64_t first_row,
                                    Lookahead& lookahead) {
  const Gather& gather = strip.gather;
  const auto each_sum = [](auto visit) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) visit(row, v);
    }
  };
  const auto list = [&](const int64_t* given, int64_t stride, int64_t* offsets)
      __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row)
      offsets[row] = given != nullptr ? given[first_row + row]
                                      : (first_row + row) * stride;
  };
  int64_t a_rows[kRows];
  int64_t out_rows[kRows];
  list(gather.a_rows, strip.a_stride, a_rows);
  list(gather.out_rows, strip.out_stride, out_rows);
  const auto fetch = [&](const float* rows) __attribute__((always_inline)) {
    each_sum([&](int row, int v) __attribute__((always_inline)) {
      if (v * sizeof(Floats) % kLineBytes == 0)
        __builtin_prefetch(rows + out_rows[row] + v * kLanes);
    });
  };
  fetch(strip.out + lookahead.out);
  if (strip.addend != nullptr && strip.addend != strip.out)
    fetch(strip.addend + lookahead.out);

  Floats sums[kRows][kVectors];
  each_sum([&](int row, int v)
               __attribute__((always_inline)) { sums[row][v] = Floats{}; });
  const float* a[kRows];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    a[row] = strip.a + a_rows[row];
    // This and the next keep a register for each row, and one for the term.
    asm("" : "+r"(a[row]));
  }
  const float* b = strip.b;
  const char* next = lookahead.next;
  const int64_t next_step = lookahead.step;
  const int64_t a_step = strip.a_step;
  const int64_t b_step = strip.b_step;
  for (int64_t run = 0; run < gather.runs; ++run) {
    int64_t term = gather.a_runs != nullptr ? gather.a_runs[run] : 0;
    for (int64_t left = strip.run_depth; left > 0; --left) {
      Floats right[kVectors];
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v)
        right[v] = Load(b + v / kPanelVectors * strip.panel_stride +
                        v % kPanelVectors * kLanes);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        const float factor = a[row][term];
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v)
          AddProducts<kPairs>(factor, right[v], sums[row][v]);
      }
      if constexpr (kRows > 1) {
        __builtin_prefetch(next, /*rw=*/0, /*locality=*/2);
        next += next_step;
      }
      term += a_step;
      b += b_step;
      asm("" : "+r"(term));
    }
  }
  lookahead.next = next;

  const int64_t last = strip.columns - (kVectors - 1) * kLanes;
  const auto load = [&](const float* from, int v)
      __attribute__((always_inline)) {
    return v < kVectors - 1 ? Load(from + v * kLanes)
                            : simd::LoadFirst(from + v * kLanes, last);
  };
  if (const float* const addend = strip.addend) {
    each_sum([&](int row, int v) __attribute__((always_inline)) {
      sums[row][v] += load(addend + out_rows[row], v);
    });
  }
  if (const float* const bias = strip.bias) {
    each_sum([&](int row, int v) __attribute__((always_inline)) {
      sums[row][v] += load(bias, v);
    });
  }
  if (const float ceiling = CeilingOf(strip.activation); ceiling != 0) {
    each_sum([&](int row, int v) __attribute__((always_inline)) {
      sums[row][v] = simd::Clamp(sums[row][v], 0, ceiling);
    });
  }
  float* const out = strip.out;
  each_sum([&](int row, int v) __attribute__((always_inline)) {
    simd::StoreFirst(sums[row][v], v < kVectors - 1 ? kLanes : last,
                     out + out_rows[row] + v * kLanes);
  });
}

// For those that are more than a clamp.
void ActivateTile(const Strip& strip, int64_t first_row, int64_t rows) {
  if (strip.activation == Activation::kNone || CeilingOf(strip.activation) != 0)
    return;
  if (strip.gather.out_rows == nullptr)
    return ActivateRows<kOwnIsa>(strip.activation,
                                 strip.out + OutRow(strip, first_row), rows,
                                 strip.columns, strip.out_stride);
  for (int64_t row = first_row; row < first_row + rows; ++row)
    Activate<kOwnIsa>(strip.activation, strip.out + OutRow(strip, row),
                      strip.columns);
}

// What a tile of so many terms is to fetch of it, if anything is left.
void TakeUpcoming(Upcoming* upcoming, int64_t terms, Lookahead& lookahead) {
  constexpr int64_t kLineFloats = kLineBytes / sizeof(float);
  while (upcoming != nullptr && upcoming->columns <= 0)
    upcoming = upcoming->then;
  lookahead.step = 0;
  if (upcoming == nullptr) return;
  Upcoming& next = *upcoming;
  if (next.stride == next.columns && next.columns > kLineFloats) {
    next.rows = next.rows * next.columns / kLineFloats;
    next.stride = next.columns = kLineFloats;
  }
  // The tile cannot stop early, and would go on to rows that nobody wants.
  if (2 * next.rows < terms) {
    next.columns = 0;
    return;
  }
  lookahead.next =
      reinterpret_cast<const char*>(next.data + next.next_row * next.stride);
  lookahead.step = next.stride * static_cast<int64_t>(sizeof(float));
  if ((next.next_row += terms) < next.rows) return;
  next.next_row = 0;
  next.data += kLineFloats;
  next.columns -= kLineFloats;
}

template <int kVectors, int... kFewer>
void MultiplyRows(const Strip& strip,
                  std::integer_sequence<int, kFewer...> /*heights*/) {
  using Tile = void (*)(const Strip&, int64_t, Lookahead&);
  constexpr bool kHasPairs = kOwnIsa == Isa::kAvx512;
  static constexpr Tile kTiles[][sizeof...(kFewer)] = {
      {MultiplyTile<false, kFewer + 1, kVectors>...},
      {MultiplyTile<kHasPairs, kFewer + 1, kVectors>...}};
  constexpr int kHeight = sizeof...(kFewer);
  // Low tiles leave the multipliers idle, so the rows are shared out evenly.
  const int64_t tiles = (strip.rows + kHeight - 1) / kHeight;
  const int64_t height = (strip.rows + tiles - 1) / tiles;
  const int64_t lower = height * tiles - strip.rows;
  Lookahead lookahead = {reinterpret_cast<const char*>(strip.b), 0};
  if (strip.next_b != nullptr) {
    constexpr int64_t kTermBytes = kPanelVectors * sizeof(Floats);
    lookahead = {reinterpret_cast<const char*>(strip.next_b),
                 std::min<int64_t>((kTermBytes - 1) / tiles + 1, kLineBytes)};
  }
  // A shallow tile is over before memory can answer, so it asks for later ones.
  constexpr int64_t kShallow = 96;
  constexpr int64_t kRowsAhead = 3 * kHeight;
  if (strip.is_from_afar && strip.run_depth <= kShallow)
    lookahead.out = kRowsAhead * strip.out_stride;
  for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    const int64_t rows = tile < tiles - lower ? height : height - 1;
    if (strip.is_from_afar && strip.is_first_panel) {
      lookahead.next = reinterpret_cast<const char*>(
          strip.a + (row + kRowsAhead) * strip.a_stride);
      lookahead.step = rows * static_cast<int64_t>(sizeof(float));
    } else if (strip.upcoming != nullptr && strip.next_b == nullptr) {
      TakeUpcoming(strip.upcoming, strip.run_depth * strip.gather.runs,
                   lookahead);
    }
    kTiles[strip.holds_pairs][rows - 1](strip, row, lookahead);
    ActivateTile(strip, row, rows);
    row += rows;
  }
}

template <int kVectors, int kHeight>
void MultiplyRows(const Strip& strip) {
  MultiplyRows<kVectors>(strip, std::make_integer_sequence<int, kHeight>());
}

// The first or the second halves of two vectors, lane by lane in turn.
template <int kStart, int... kLane>
Floats Interleave(Floats a, Floats b, std::integer_sequence<int, kLane...>) {
  return __builtin_shufflevector(a, b,
                                 (kStart + kLane / 2 + kLane % 2 * kLanes)...);
}

[[gnu::always_inline]] inline void Transpose(Floats (&rows)[kLanes]) {
  constexpr auto kAll = std::make_integer_sequence<int, kLanes>();
#pragma GCC unroll 4
  for (int round = 1; round < kLanes; round *= 2) {
    Floats mixed[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = Interleave<0>(rows[i], rows[i + kLanes / 2], kAll);
      mixed[2 * i + 1] =
          Interleave<kLanes / 2>(rows[i], rows[i + kLanes / 2], kAll);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
}

// Of up to kLanes rows and columns.
[[gnu::always_inline]] inline void CopyTurned(const float* from, int64_t stride,
                                              int64_t rows, int64_t columns,
                                              float* to, int64_t to_stride) {
  Floats square[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i)
    square[i] =
        i < columns ? simd::LoadFirst(from + i * stride, rows) : Floats{};
  Transpose(square);
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    if (i < rows) Store(square[i], to + i * to_stride);
  }
}

}  // namespace

template <>
void MultiplyStrip<kOwnIsa>(const Strip& strip) {
  const int64_t vectors = (strip.columns + kLanes - 1) / kLanes;
  if (vectors == kPanelVectors)
    return MultiplyRows<kPanelVectors, kTileHeight>(strip);
  if (vectors == 8) return MultiplyRows<8, 1>(strip);
  if (vectors == 1) return MultiplyRows<1, 8>(strip);
  if constexpr (kOwnIsa == Isa::kBase) {
    MultiplyRows<4, 2>(strip);
  } else if (vectors == 2) {
    MultiplyRows<2, 8>(strip);
  } else {
    MultiplyRows<3, 8>(strip);
  }
}

template <>
void CopyBlock<kOwnIsa>(const float* from, int64_t row_stride,
                        int64_t column_stride, int64_t rows, int64_t columns,
                        float* to, int64_t to_stride) {
  if (column_stride == 1) {
    constexpr int kRowsAhead = 12;
    for (int64_t i = 0; i < rows; ++i, from += row_stride, to += to_stride) {
      int64_t j = 0;
      for (; j + kLanes <= columns; j += kLanes) {
        __builtin_prefetch(from + kRowsAhead * row_stride + j);
        Store(Load(from + j), to + j);
      }
      if (j < columns) Store(simd::LoadFirst(from + j, columns - j), to + j);
    }
    return;
  }
  for (int64_t j = 0; j < columns; j += kLanes) {
    for (int64_t i = 0; i < rows; i += kLanes) {
      const float* const corner = from + j * column_stride + i;
      float* const target = to + i * to_stride + j;
      if (i + kLanes <= rows && j + kLanes <= columns) {
        CopyTurned(corner, column_stride, kLanes, kLanes, target, to_stride);
      } else {
        CopyTurned(corner, column_stride, std::min<int64_t>(rows - i, kLanes),
                   std::min<int64_t>(columns - j, kLanes), target, to_stride);
      }
    }
  }
}

template <>
void ScaleRows<kOwnIsa>(const float* from, int64_t stride, int64_t rows,
                        int64_t columns, const float* factors, float* to,
                        int64_t to_stride) {
  for (int64_t i = 0; i < rows; ++i, from += stride, to += to_stride) {
    int64_t j = 0;
    for (; j + kLanes <= columns; j += kLanes)
      Store(Load(from + j) * Load(factors + j), to + j);
    if (j < columns)
      Store(simd::LoadFirst(from + j, columns - j) *
                simd::LoadFirst(factors + j, columns - j),
            to + j);
  }
}

template <>
void MultiplyTiny<kOwnIsa>(const Product<float>& product) {
  const MatrixView<float> a = product.a;
  const MatrixView<float> b = product.b;
  const int64_t columns = product.columns;
  const int64_t depth = product.depth;
  Floats right[kMostTinyDepth];
  for (int64_t k = 0; k < depth; ++k) {
    const float* const terms = b.data + k * b.row_stride;
    if (b.column_stride == 1) {
      right[k] = simd::LoadFirst(terms, columns);
      continue;
    }
    right[k] = Floats{};
    for (int64_t j = 0; j < columns; ++j)
      right[k][j] = terms[j * b.column_stride];
  }
  for (int64_t row = 0; row < product.rows; ++row) {
    const int64_t offset = row * product.out_stride;
    Floats sum{};
    for (int64_t k = 0; k < depth; ++k)
      sum += a.data[row * a.row_stride + k * a.column_stride] * right[k];
    if (product.addend != nullptr)
      sum += simd::LoadFirst(product.addend + offset, columns);
    if (product.bias != nullptr) sum += simd::LoadFirst(product.bias, columns);
    simd::StoreFirst(sum, columns, product.out + offset);
  }
  if (product.activation != Activation::kNone)
    ActivateRows<kOwnIsa>(product.activation, product.out, product.rows,
                          columns, product.out_stride);
}

template <>
float Dot<kOwnIsa>(const float* a, const float* b, int64_t count) {
  constexpr int kChains = 4;
  Floats sums[kChains] = {};
  int64_t i = 0;
  for (; i + kChains * kLanes <= count; i += kChains * kLanes) {
#pragma GCC unroll 4
    for (int chain = 0; chain < kChains; ++chain) {
      sums[chain] +=
          Load(a + i + chain * kLanes) * Load(b + i + chain * kLanes);
    }
  }
  for (; i + kLanes <= count; i += kLanes) sums[0] += Load(a + i) * Load(b + i);
  if (i < count)
    sums[1] +=
        simd::LoadFirst(a + i, count - i) * simd::LoadFirst(b + i, count - i);
  return simd::Sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

}  // namespace troupe
