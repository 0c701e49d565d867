#include "runtime/kernels/math/reduce.h"

#include <algorithm>

#include "runtime/kernels/math/arithmetic.h"

namespace troupe {
namespace {

// The most columns that are combined in one sweep over the rows.
constexpr int64_t kTile = 512;

// Part of a pass: `batches` consecutive matrices, each of `rows` rows that lie
// `stride` elements apart, of which the first `width` columns are combined.
struct Slab {
  int64_t batches;
  int64_t rows;
  int64_t stride;
  int64_t width;
};

template <typename Operation, typename T>
struct Folder {
  static constexpr Operation kCombine{};
  static constexpr T kIdentity = Operation::template Identity<T>();

  // Combines consecutive elements, in as many lanes as fill four registers.
  static T FoldRun(const T* input, int64_t count) {
    constexpr int kLanes = 128 / sizeof(T);
    constexpr int64_t kLongestRun = kLanes * 64;
    if (count > kLongestRun) {
      const int64_t half = count / 2 / kLanes * kLanes;
      return kCombine(FoldRun(input, half),
                      FoldRun(input + half, count - half));
    }
    T total = kIdentity;
    int64_t next = 0;
    if (count >= kLanes) {
      T lanes[kLanes];
      std::copy_n(input, kLanes, lanes);
      for (next = kLanes; next + kLanes <= count; next += kLanes) {
#pragma GCC unroll 4
        for (int i = 0; i < kLanes; ++i)
          lanes[i] = kCombine(lanes[i], input[next + i]);
      }
      constexpr int kQuarter = kLanes / 4;
      for (int i = 0; i < kQuarter; ++i) {
        lanes[i] = kCombine(
            kCombine(lanes[i], lanes[i + kQuarter]),
            kCombine(lanes[i + 2 * kQuarter], lanes[i + 3 * kQuarter]));
      }
      for (int i = 0; i < kQuarter; ++i) total = kCombine(total, lanes[i]);
    }
    for (; next < count; ++next) total = kCombine(total, input[next]);
    return total;
  }

  [[gnu::noinline]] static void Accumulate(const T* __restrict row,
                                           int64_t width,
                                           T* __restrict totals) {
    for (int64_t i = 0; i < width; ++i) totals[i] = kCombine(totals[i], row[i]);
  }

  // Combines the rows, which are at most kTile wide.
  [[gnu::noinline]] static void FoldRows(const T* __restrict input,
                                         int64_t rows, int64_t stride,
                                         int64_t width, T* __restrict totals) {
    constexpr int64_t kMostRows = 256;
    if (rows > kMostRows) {
      const int64_t half = rows / 2;
      T second_half[kTile];
      FoldRows(input, half, stride, width, totals);
      FoldRows(input + half * stride, rows - half, stride, width, second_half);
      return Accumulate(second_half, width, totals);
    }
    std::fill_n(totals, width, kIdentity);
    int64_t next = 0;
    for (; next + 4 <= rows; next += 4) {
      const T* row = input + next * stride;
      for (int64_t i = 0; i < width; ++i) {
        totals[i] = kCombine(
            totals[i],
            kCombine(kCombine(row[i], row[i + stride]),
                     kCombine(row[i + 2 * stride], row[i + 3 * stride])));
      }
    }
    for (; next < rows; ++next)
      Accumulate(input + next * stride, width, totals);
  }

  // Rows narrower than a few registers are first combined in wide groups.
  static void FoldNarrowRows(const T* input, int64_t rows, int64_t width,
                             T* totals) {
    T wide[kTile];
    const int64_t grouped = rows - rows % kGroup;
    FoldRows(input, rows / kGroup, kGroup * width, kGroup * width, wide);
    FoldRows(wide, kGroup, width, width, totals);
    for (int64_t row = grouped; row < rows; ++row)
      Accumulate(input + row * width, width, totals);
  }

  static void Fold(const void* input, const Slab& slab, void* output) {
    const auto [batches, rows, stride, width] = slab;
    const bool narrow = stride * kGroup <= kTile && rows >= 4 * kGroup;
    for (int64_t batch = 0; batch < batches; ++batch) {
      const T* matrix = static_cast<const T*>(input) + batch * rows * stride;
      T* totals = static_cast<T*>(output) + batch * stride;
      if (stride == 1) {
        *totals = FoldRun(matrix, rows);
      } else if (narrow) {
        FoldNarrowRows(matrix, rows, width, totals);
      } else {
        FoldRows(matrix, rows, stride, width, totals);
      }
    }
  }

  static constexpr int64_t kGroup = 16;
};

// Truth values as bytes, whose identity for "all" must be 1 and not 255.
struct Both : Wrapping<std::bit_and<>> {
  template <typename T>
  static constexpr T Identity() {
    return 1;
  }
};

using FoldFunction = void (*)(const void* input, const Slab& slab,
                              void* output);

absl::StatusOr<FoldFunction> FindFold(Reduction reduction, DType dtype) {
  const auto find = [dtype]<typename Operation>(Operation, auto types) {
    return Dispatch(types, dtype,
                    []<typename T>() -> absl::StatusOr<FoldFunction> {
                      return &Folder<Operation, T>::Fold;
                    });
  };
  switch (reduction) {
    case Reduction::kSum:
      return find(Plus(), ArithmeticTypes());
    case Reduction::kProduct:
      return find(Times(), ArithmeticTypes());
    case Reduction::kMax:
      if (dtype == DType::kBool) return &Folder<Larger, uint8_t>::Fold;
      return find(Larger(), RealTypes());
    case Reduction::kMin:
      if (dtype == DType::kBool) return &Folder<Both, uint8_t>::Fold;
      return find(Smaller(), RealTypes());
  }
  return UnsupportedType(dtype);
}

// The reduction of the middle axis of an array [outer, rows, inner].
struct Pass {
  int64_t outer;
  int64_t rows;
  int64_t inner;
};

// Writes [outer, pieces, inner]: each piece combines its share of the rows.
void RunPass(const CpuDevice& device, FoldFunction fold, const Pass& pass,
             int64_t pieces, const Tensor& input, Tensor& output) {
  const auto [outer, rows, inner] = pass;
  const size_t element_size = ElementSize(input.dtype());
  const auto run = [&](int64_t from, const Slab& slab, int64_t to) {
    fold(input.raw() + from * element_size, slab,
         output.raw() + to * element_size);
  };
  if (pieces == 1 && inner <= kTile) {
    device.ParallelFor(outer, rows * inner, [&](int64_t begin, int64_t end) {
      run(begin * pass.rows * pass.inner,
          {end - begin, pass.rows, pass.inner, pass.inner}, begin * pass.inner);
    });
    return;
  }
  const int64_t tiles = (inner + kTile - 1) / kTile;
  const int64_t share = rows / pieces;
  device.ParallelFor(
      outer * pieces * tiles, share * std::min(inner, kTile),
      [&](int64_t begin, int64_t end) {
        for (int64_t item = begin; item < end; ++item) {
          const int64_t column = item % tiles * kTile;
          const int64_t piece = item / tiles % pieces;
          const int64_t batch = item / tiles / pieces;
          const int64_t first = piece * share;
          const int64_t count = piece + 1 == pieces ? pass.rows - first : share;
          run((batch * pass.rows + first) * pass.inner + column,
              {1, count, pass.inner, std::min(kTile, pass.inner - column)},
              item / tiles * pass.inner + column);
        }
      });
}

absl::Status RunPass(const KernelContext& context, FoldFunction fold,
                     const Pass& pass, const Tensor& input, Tensor& output) {
  // A large input with few results is cut along its rows, to give threads work.
  constexpr int64_t kPieces = 16;
  constexpr int64_t kLargeInput = 1 << 16;
  if (input.size() < kLargeInput || pass.rows < kPieces * kPieces ||
      pass.outer * (pass.inner / kTile + 1) >= kPieces) {
    RunPass(context.device(), fold, pass, 1, input, output);
    return absl::OkStatus();
  }
  TROUPE_ASSIGN_OR_RETURN(
      Tensor partial,
      context.Allocate(input.dtype(), {pass.outer, kPieces, pass.inner}));
  RunPass(context.device(), fold, pass, kPieces, input, partial);
  RunPass(context.device(), fold, {pass.outer, kPieces, pass.inner}, 1, partial,
          output);
  return absl::OkStatus();
}

}  // namespace

absl::Status Reduce(const KernelContext& context, Reduction reduction,
                    const Tensor& input, const AxisMask& reduced,
                    Tensor& output) {
  TROUPE_ASSIGN_OR_RETURN(const FoldFunction fold,
                          FindFold(reduction, input.dtype()));
  if (output.size() == 0) return absl::OkStatus();
  if (input.size() == 0 || input.size() == output.size()) {
    const int64_t rows = input.size() / output.size();
    fold(input.raw(), {output.size(), rows, 1, 1}, output.raw());
    return absl::OkStatus();
  }
  // One pass for each group of neighbouring reduced axes, outermost first,
  // since whole rows are the cheapest to combine.
  Tensor partial;
  const Tensor* source = &input;
  int64_t outer = 1;
  for (int axis = 0;;) {
    for (; !reduced[axis] || input.dim(axis) == 1; ++axis)
      outer *= input.dim(axis);
    int64_t rows = 1;
    for (; axis < input.rank() && (reduced[axis] || input.dim(axis) == 1);
         ++axis)
      rows *= input.dim(axis);
    const int64_t remaining = source->size() / rows;
    const Pass pass = {outer, rows, remaining / outer};
    if (remaining == output.size())
      return RunPass(context, fold, pass, *source, output);
    TROUPE_ASSIGN_OR_RETURN(Tensor next,
                            context.Allocate(input.dtype(), {remaining}));
    TROUPE_RETURN_IF_ERROR(RunPass(context, fold, pass, *source, next));
    partial = std::move(next);
    source = &partial;
  }
}

}  // namespace troupe
