// Each algorithm halves its matrix until it is small, so that nearly all of the
// work is in products.
#include "runtime/kernels/algebra/triangular.h"

#include <utility>

namespace troupe::algebra {
namespace {

constexpr int64_t kSmallTriangle = 16;

template <typename T>
void ExchangeRows(const Block<T>& a, const int64_t* exchanges, int64_t count) {
  for (int64_t j = 0; j < a.columns; ++j) {
    for (int64_t k = 0; k < count; ++k) std::swap(a(k, j), a(exchanges[k], j));
  }
}

// `a` is at least as tall as it is wide.
template <typename T>
void FactorPanel(const Work& work, const Block<T>& a, int64_t* exchanges) {
  if (a.columns > kSmallTriangle) {
    const int64_t half = a.columns / 2;
    const int64_t rest = a.columns - half;
    const Block<T> lower_left = a.Part(half, 0, a.rows - half, half);
    const Block<T> upper_right = a.Part(0, half, half, rest);
    FactorPanel(work, a.Part(0, 0, a.rows, half), exchanges);
    ExchangeRows(a.From(0, half), exchanges, half);
    SolveTriangular(work, a.Part(0, 0, half, half),
                    Triangle::kLowerWithUnitDiagonal, upper_right);
    SubtractProduct(work, lower_left, upper_right, a.From(half, half));
    FactorPanel(work, a.From(half, half), exchanges + half);
    ExchangeRows(lower_left, exchanges + half, rest);
    for (int64_t k = half; k < a.columns; ++k) exchanges[k] += half;
    return;
  }
  for (int64_t k = 0; k < a.columns; ++k) {
    int64_t best = k;
    double largest = std::abs(a(k, k));
    for (int64_t i = k + 1; i < a.rows; ++i) {
      if (const double magnitude = std::abs(a(i, k)); magnitude > largest) {
        best = i;
        largest = magnitude;
      }
    }
    exchanges[k] = best;
    for (int64_t j = 0; j < a.columns; ++j) std::swap(a(k, j), a(best, j));
    if (largest == 0) continue;
    for (int64_t i = k + 1; i < a.rows; ++i) a(i, k) /= a(k, k);
    for (int64_t j = k + 1; j < a.columns; ++j) {
      AddMultiple(-a(k, j), a.column(k) + k + 1, a.column(j) + k + 1,
                  a.rows - k - 1);
    }
  }
}

// Subtracts b b* from the lower triangle of `a`, and spoils the rest.
template <typename T>
void SubtractSquare(const Work& work, const Block<T>& b, const Block<T>& a) {
  constexpr int64_t kWholeSquare = 96;
  if (a.columns <= kWholeSquare)
    return SubtractProduct(work, b, b.Part(0, 0, a.columns, b.columns), a,
                           Form::kAdjointRight);
  const int64_t half = a.columns / 2;
  const Block<T> top = b.Part(0, 0, half, b.columns);
  SubtractSquare(work, top, a.Part(0, 0, half, half));
  SubtractProduct(work, b.From(half, 0), top,
                  a.Part(half, 0, a.rows - half, half), Form::kAdjointRight);
  SubtractSquare(work, b.From(half, 0), a.From(half, half));
}

// The first columns of a Cholesky factor.
template <typename T>
bool FactorCholeskyPanel(const Work& work, const Block<T>& a) {
  if (a.columns > kSmallTriangle) {
    const int64_t half = a.columns / 2;
    if (!FactorCholeskyPanel(work, a.Part(0, 0, a.rows, half))) return false;
    SubtractSquare(work, a.Part(half, 0, a.rows - half, half),
                   a.From(half, half));
    return FactorCholeskyPanel(work, a.From(half, half));
  }
  for (int64_t k = 0; k < a.columns; ++k) {
    for (int64_t j = 0; j < k; ++j)
      AddMultiple(-Conj(a(k, j)), &a(k, j), &a(k, k), a.rows - k);
    if (std::real(a(k, k)) <= 0) return false;
    const double root = std::sqrt(std::real(a(k, k)));
    a(k, k) = root;
    for (int64_t i = k + 1; i < a.rows; ++i) a(i, k) /= root;
  }
  return true;
}

}  // namespace

template <typename T>
void SolveTriangular(const Work& work, const Block<T>& a, Triangle triangle,
                     const Block<T>& b) {
  const int64_t size = a.rows;
  const bool upper = triangle == Triangle::kUpper;
  // For few columns, packing a product's operands would cost more than it.
  if (size > kSmallTriangle && b.columns > 2) {
    const int64_t half = size / 2;
    const int64_t first = upper ? half : 0;
    const int64_t second = upper ? 0 : half;
    const int64_t count = upper ? size - half : half;
    const Block<T> solved = b.Part(first, 0, count, b.columns);
    const Block<T> rest = b.Part(second, 0, size - count, b.columns);
    SolveTriangular(work, a.Part(first, first, count, count), triangle, solved);
    SubtractProduct(work, a.Part(second, first, rest.rows, count), solved,
                    rest);
    SolveTriangular(work, a.Part(second, second, rest.rows, rest.rows),
                    triangle, rest);
    return;
  }
  for (int64_t j = 0; j < b.columns; ++j) {
    T* const x = b.column(j);
    for (int64_t step = 0; step < size; ++step) {
      const int64_t k = upper ? size - 1 - step : step;
      if (triangle != Triangle::kLowerWithUnitDiagonal) x[k] /= a(k, k);
      const int64_t begin = upper ? 0 : k + 1;
      AddMultiple(-x[k], a.column(k) + begin, x + begin, size - 1 - step);
    }
  }
}

template <typename T>
std::vector<int64_t> FactorLu(const Work& work, const Block<T>& a) {
  std::vector<int64_t> exchanges(a.rows);
  FactorPanel(work, a, exchanges.data());
  return exchanges;
}

template <typename T>
bool HasAllPivots(const Block<T>& factors) {
  for (int64_t i = 0; i < factors.rows; ++i) {
    if (!(std::abs(factors(i, i)) > 0)) return false;
  }
  return true;
}

template <typename T>
bool SolveByLu(const Work& work, const Block<T>& a, const Block<T>& b) {
  ExchangeRows(b, FactorLu(work, a).data(), a.rows);
  if (!HasAllPivots(a)) return false;
  SolveTriangular(work, a, Triangle::kLowerWithUnitDiagonal, b);
  SolveTriangular(work, a, Triangle::kUpper, b);
  return true;
}

template <typename T>
bool FactorCholesky(const Work& work, const Block<T>& a) {
  const bool is_definite = FactorCholeskyPanel(work, a);
  ClearAboveDiagonal(a);
  return is_definite;
}

TROUPE_FOR_REAL_AND_COMPLEX(SolveTriangular);
TROUPE_FOR_REAL_AND_COMPLEX(FactorLu);
TROUPE_FOR_REAL_AND_COMPLEX(HasAllPivots);
TROUPE_FOR_REAL_AND_COMPLEX(SolveByLu);
TROUPE_FOR_REAL_AND_COMPLEX(FactorCholesky);

}  // namespace troupe::algebra
