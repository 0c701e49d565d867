#include "runtime/kernels/algebra/reflections.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace troupe::algebra {
namespace {

constexpr int64_t kReflectionsAtOnce = 32;

// Applies `count` reflections, whose vectors start at the top left of
// `vectors`: as their Q, or as its adjoint.
template <typename T>
void ApplyGroup(const Work& work, const Block<T>& vectors, const T* taus,
                int64_t count, bool adjoint, const Block<T>& a) {
  if (a.columns < kReflectionsAtOnce || count < kReflectionsAtOnce / 2) {
    for (int64_t step = 0; step < count; ++step) {
      const int64_t k = adjoint ? step : count - 1 - step;
      ReflectColumns(&vectors(k, k), adjoint ? taus[k] : Conj(taus[k]),
                     a.From(k, 0));
    }
    return;
  }
  // Q = I - V S V*, with an upper triangular S.
  Matrix<T> v(vectors.Part(0, 0, vectors.rows, count));
  ClearAboveDiagonal(v);
  for (int64_t k = 0; k < count; ++k) v(k, k) = 1;
  const Matrix<T> overlaps = Times(work, v, v, Form::kAdjointLeft);
  Matrix<T> s(count, count);
  for (int64_t k = 0; k < count; ++k) {
    s(k, k) = Conj(taus[k]);
    for (int64_t j = 0; j < k; ++j)
      AddMultiple(-s(k, k) * overlaps(j, k), s.column(j), s.column(k), j + 1);
  }
  SubtractProduct(work, v,
                  Times(work, s, Times(work, v, a, Form::kAdjointLeft),
                        adjoint ? Form::kAdjointLeft : Form::kPlain),
                  a);
}

}  // namespace

template <typename T>
T MakeReflection(T* x, int64_t count) {
  const T head = x[0];
  const double tail = std::real(Dot(x + 1, x + 1, count - 1));
  if (tail <= kTiny && std::norm(std::imag(head)) <= kTiny) {
    x[0] = std::real(head);
    std::fill(x + 1, x + count, T{});
    return 0;
  }
  const double length = std::sqrt(std::norm(head) + tail);
  const double multiple = std::real(head) >= 0 ? -length : length;
  Scale<T>({x + 1, count - 1, 1, 0}, T{1} / (head - multiple));
  x[0] = multiple;
  return Conj((multiple - head) / multiple);
}

template <typename T>
void ReflectColumns(const T* v, T tau, const Block<T>& a) {
  if (tau == T{}) return;
  for (int64_t j = 0; j < a.columns; ++j) {
    T* const x = a.column(j);
    const T weight = -tau * (x[0] + Dot(v + 1, x + 1, a.rows - 1));
    x[0] += weight;
    AddMultiple(weight, v + 1, x + 1, a.rows - 1);
  }
}

template <typename T>
void ReflectRows(const T* v, T tau, const Block<T>& a) {
  if (tau == T{}) return;
  constexpr int64_t kBand = 256;
  T sums[kBand];
  for (int64_t top = 0; top < a.rows; top += kBand) {
    const int64_t height = std::min(kBand, a.rows - top);
    std::copy_n(&a(top, 0), height, sums);
    for (int64_t j = 1; j < a.columns; ++j)
      AddMultiple(v[j], &a(top, j), sums, height);
    for (int64_t j = 0; j < a.columns; ++j)
      AddMultiple(-Conj(j == 0 ? tau : tau * v[j]), sums, &a(top, j), height);
  }
}

template <typename T>
void Reflections<T>::Apply(const Work& work, const Block<T>& a) const {
  for (int64_t end = std::ssize(taus); end > 0 && !work.stopped();
       end -= kReflectionsAtOnce) {
    const int64_t k = std::max<int64_t>(end - kReflectionsAtOnce, 0);
    ApplyGroup(work, vectors.From(k, k), &taus[k], end - k, /*adjoint=*/false,
               a.From(k, 0));
  }
}

template <typename T>
void Reflections<T>::ApplyAdjoint(const Work& work, const Block<T>& a) const {
  const int64_t count = std::ssize(taus);
  for (int64_t k = 0; k < count && !work.stopped(); k += kReflectionsAtOnce) {
    ApplyGroup(work, vectors.From(k, k), &taus[k],
               std::min(kReflectionsAtOnce, count - k), /*adjoint=*/true,
               a.From(k, 0));
  }
}

template <typename T>
Reflections<T> FactorQr(const Work& work, const Block<T>& a) {
  const int64_t count = std::min(a.rows, a.columns);
  std::vector<T> taus(count);
  for (int64_t first = 0; first < count && !work.stopped();
       first += kReflectionsAtOnce) {
    const int64_t end = std::min(first + kReflectionsAtOnce, count);
    for (int64_t k = first; k < end; ++k) {
      taus[k] = MakeReflection(&a(k, k), a.rows - k);
      ReflectColumns(&a(k, k), taus[k],
                     a.Part(k, k + 1, a.rows - k, end - k - 1));
    }
    ApplyGroup(work, a.From(first, first), &taus[first], end - first,
               /*adjoint=*/true, a.From(first, end));
  }
  return {a, std::move(taus)};
}

template <typename T>
Reflections<T> FactorPivotedQr(const Work& work, const Block<T>& a,
                               std::vector<int64_t>& order) {
  order.resize(a.columns);
  std::iota(order.begin(), order.end(), 0);
  std::vector<T> taus(std::min(a.rows, a.columns));
  for (int64_t k = 0; k < std::ssize(taus) && !work.stopped(); ++k) {
    int64_t best = k;
    double longest = 0;
    for (int64_t j = k; j < a.columns; ++j) {
      const double length = std::real(Dot(&a(k, j), &a(k, j), a.rows - k));
      // Rounding errors must not decide between columns of one length.
      if (length > longest * (1 + 8 * kEpsilon)) {
        best = j;
        longest = length;
      }
    }
    SwapColumns(a, k, best);
    std::swap(order[k], order[best]);
    taus[k] = MakeReflection(&a(k, k), a.rows - k);
    ReflectColumns(&a(k, k), taus[k], a.From(k, k + 1));
  }
  return {a, std::move(taus)};
}

template struct Reflections<double>;
template struct Reflections<Complex>;
TROUPE_FOR_REAL_AND_COMPLEX(MakeReflection);
TROUPE_FOR_REAL_AND_COMPLEX(ReflectColumns);
TROUPE_FOR_REAL_AND_COMPLEX(ReflectRows);
TROUPE_FOR_REAL_AND_COMPLEX(FactorQr);
TROUPE_FOR_REAL_AND_COMPLEX(FactorPivotedQr);

}  // namespace troupe::algebra
