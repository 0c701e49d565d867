#include "runtime/kernels/nn/softmax.h"

#include "runtime/kernels/vector/simd.h"

namespace troupe {
namespace {

using simd::Floats;
using simd::kLanes;

Floats Larger(Floats a, Floats b) { return a > b ? a : b; }

float LargestLane(Floats x) {
#ifdef TROUPE_WIDE_VECTORS
  x = Larger(x, __builtin_shufflevector(x, x, 8, 9, 10, 11, 12, 13, 14, 15, 0,
                                        1, 2, 3, 4, 5, 6, 7));
#endif
  using Four = float __attribute__((vector_size(4 * sizeof(float))));
  const Four low = __builtin_shufflevector(x, x, 0, 1, 2, 3);
  const Four high = __builtin_shufflevector(x, x, 4, 5, 6, 7);
  Four most = low > high ? low : high;
  const Four swapped = __builtin_shufflevector(most, most, 2, 3, 0, 1);
  most = most > swapped ? most : swapped;
  return most[0] > most[1] ? most[0] : most[1];
}

// The lanes past `count` are minus infinity, and so count for nothing.
Floats LoadLastLogits(const float* logits, int64_t count) {
  simd::Ints lanes{};
#pragma GCC unroll 16
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
  return lanes < static_cast<int32_t>(count) ? simd::LoadFirst(logits, count)
                                             : simd::Splat(-__builtin_inff());
}

[[gnu::always_inline]] inline float LargestOf(const float* logits,
                                              int64_t count) {
  const int64_t whole = count / kLanes * kLanes;
  Floats maxima = whole < count ? LoadLastLogits(logits + whole, count - whole)
                                : simd::Splat(-__builtin_inff());
  for (int64_t i = 0; i < whole; i += kLanes)
    maxima = Larger(simd::Load(logits + i), maxima);
  return LargestLane(maxima);
}

[[gnu::always_inline]] inline float SumOfPowers(const float* logits,
                                                int64_t count, float largest,
                                                float* powers) {
  const int64_t whole = count / kLanes * kLanes;
  Floats sums{};
  for (int64_t i = 0; i < whole; i += kLanes) {
    const Floats power = simd::QuickExp(simd::Load(logits + i) - largest);
    sums += power;
    if (powers != nullptr) simd::Store(power, powers + i);
  }
  if (whole < count) {
    const Floats power =
        simd::QuickExp(LoadLastLogits(logits + whole, count - whole) - largest);
    sums += power;
    if (powers != nullptr)
      simd::StoreFirst(power, count - whole, powers + whole);
  }
  return simd::Sum(sums);
}

// score = combine(score, operand), over a block.
template <typename Combine>
void CombineScores(ScoreOperand<float> operand, int64_t rows, int64_t columns,
                   float* scores, Combine combine) {
  for (int64_t row = 0; row < rows; ++row, scores += columns) {
    const float* other = operand.data + row * operand.row_stride;
    if (operand.column_stride == 0) {
      const float value = *other;
#pragma omp simd
      for (int64_t i = 0; i < columns; ++i)
        scores[i] = combine(scores[i], value);
    } else {
#pragma omp simd
      for (int64_t i = 0; i < columns; ++i)
        scores[i] = combine(scores[i], other[i]);
    }
  }
}

void SelectScores(ScoreOperand<bool> mask, ScoreOperand<float> operand,
                  int64_t rows, int64_t columns, float* scores) {
  for (int64_t row = 0; row < rows; ++row, scores += columns) {
    const auto* stays =
        reinterpret_cast<const uint8_t*>(mask.data + row * mask.row_stride);
    const float* other = operand.data + row * operand.row_stride;
    if (mask.column_stride == 1 && operand.column_stride == 0) {
      const float value = *other;
#pragma omp simd
      for (int64_t i = 0; i < columns; ++i)
        scores[i] = stays[i] != 0 ? scores[i] : value;
      continue;
    }
    for (int64_t i = 0; i < columns; ++i) {
      if (stays[i * mask.column_stride] == 0)
        scores[i] = other[i * operand.column_stride];
    }
  }
}

}  // namespace

template <>
float ExponentiateRow<kOwnIsa>(const float* logits, int64_t count,
                               float* powers, float& largest) {
  largest = LargestOf(logits, count);
  return SumOfPowers(logits, count, largest, powers);
}

template <>
void SoftmaxRows<kOwnIsa>(const float* logits, int64_t rows, int64_t columns,
                          float* out) {
  // Each pass waits for the one before, so several short rows take it together.
  constexpr int64_t kMostRows = 8;
  const int64_t together = columns <= 512 ? kMostRows : 1;
  float of_row[kMostRows];
  for (int64_t first = 0; first < rows; first += together) {
    const int64_t count = rows - first < together ? rows - first : together;
    const float* from = logits + first * columns;
    float* to = out + first * columns;
    for (int64_t row = 0; row < count; ++row)
      of_row[row] = LargestOf(from + row * columns, columns);
    for (int64_t row = 0; row < count; ++row) {
      of_row[row] = 1 / SumOfPowers(from + row * columns, columns, of_row[row],
                                    to + row * columns);
    }
    for (int64_t row = 0; row < count; ++row) {
      simd::Map(to + row * columns, to + row * columns, columns,
                [scale = of_row[row]](Floats x) { return x * scale; });
    }
  }
}

template <>
void ApplyScoreStep<kOwnIsa>(ScoreStep step, ScoreOperand<bool> mask,
                             ScoreOperand<float> operand, int64_t rows,
                             int64_t columns, float* scores) {
  const auto combine = [&](auto function) {
    // A scalar makes the block one row.
    if (operand.row_stride == 0 && operand.column_stride == 0)
      return CombineScores(operand, 1, rows * columns, scores, function);
    CombineScores(operand, rows, columns, scores, function);
  };
  switch (step) {
    case ScoreStep::kAdd:
      return combine([](float a, float b) { return a + b; });
    case ScoreStep::kSubtract:
      return combine([](float a, float b) { return a - b; });
    case ScoreStep::kMultiply:
      return combine([](float a, float b) { return a * b; });
    case ScoreStep::kDivide:
      return combine([](float a, float b) { return a / b; });
    case ScoreStep::kSelect:
      return SelectScores(mask, operand, rows, columns, scores);
    case ScoreStep::kSoftmax:
      return SoftmaxRows<kOwnIsa>(scores, rows, columns, scores);
  }
}

}  // namespace troupe
