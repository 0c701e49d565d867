// Hermitian matrices: reflections make them real and tridiagonal, and implicit
// QR steps with Wilkinson's shift then diagonal.
#include <algorithm>
#include <utility>

#include "runtime/kernels/algebra/eigenvalues.h"
#include "runtime/kernels/algebra/reflections.h"

namespace troupe::algebra {
namespace {

// H a H*, on the lower triangle. Here v[0] is read.
template <typename T>
void ReflectBothSides(const T* v, T tau, const Block<T>& a, T* w) {
  const int64_t size = a.rows;
  std::fill_n(w, size, T{});
  for (int64_t j = 0; j < size; ++j) {
    const T* const below = &a(j, j) + 1;
    w[j] += std::real(a(j, j)) * v[j] + Dot(below, v + j + 1, size - j - 1);
    AddMultiple(v[j], below, w + j + 1, size - j - 1);
  }
  Scale<T>({w, size, 1, 0}, Conj(tau));
  AddMultiple(-0.5 * Conj(tau) * Dot(w, v, size), v, w, size);
  for (int64_t j = 0; j < size; ++j) {
    AddMultiple(-Conj(w[j]), v + j, &a(j, j), size - j);
    AddMultiple(-Conj(v[j]), w + j, &a(j, j), size - j);
  }
}

// One step on rows [first, last] of the matrix with diagonal d and e beside it.
void TridiagonalQrStep(double* d, double* e, int64_t first, int64_t last,
                       const Block<double>& vectors) {
  const double half = (d[last - 1] - d[last]) / 2;
  const double corner = e[last - 1];
  const double radius = std::hypot(half, corner);
  const double shift =
      d[last] - corner * (corner / (half + (half >= 0 ? radius : -radius)));
  double lead = d[first] - shift;
  double bulge = e[first];
  for (int64_t k = first; k < last && bulge != 0; ++k) {
    const auto rotation = Rotation<double>::Clearing(lead, bulge);
    const auto [c, s] = rotation;
    if (k > first) e[k - 1] = c * lead + s * bulge;
    const double moved = s * (d[k + 1] - d[k]) + 2 * c * e[k];
    d[k] += s * moved;
    d[k + 1] -= s * moved;
    lead = e[k] = c * moved - e[k];
    if (k + 1 < last) {
      bulge = s * e[k + 1];
      e[k + 1] *= c;
    }
    rotation.OnColumns(vectors, k, k + 1);
  }
}

bool DiagonalizeTridiagonal(const Work& work, std::vector<double>& d,
                            std::vector<double>& e,
                            const Block<double>& vectors) {
  const int64_t size = std::ssize(d);
  int64_t steps_left = 30 * size;
  for (int64_t first = 0, last = size - 1;;) {
    for (int64_t i = first; i < last; ++i) {
      const double relative = e[i] / work.epsilon;
      if (relative * relative <= std::abs(d[i]) + std::abs(d[i + 1]) + kTiny)
        e[i] = 0;
    }
    while (last > 0 && e[last - 1] == 0) --last;
    if (last == 0) break;
    if (--steps_left < 0 || work.stopped()) return false;
    for (first = last - 1; first > 0 && e[first - 1] != 0;) --first;
    TridiagonalQrStep(d.data(), e.data(), first, last, vectors);
  }
  for (int64_t i = 0; i < size; ++i) {
    const int64_t least = std::min_element(d.begin() + i, d.end()) - d.begin();
    std::swap(d[i], d[least]);
    SwapColumns(vectors, i, least);
  }
  return true;
}

}  // namespace

template <typename T>
std::optional<Eigensystem<double, T>> HermitianEigensystem(const Work& work,
                                                           Matrix<T> a,
                                                           bool with_vectors) {
  const int64_t size = a.rows;
  if (size == 1) return {{{std::real(a(0, 0))}, Matrix<T>::Identity(1, 1)}};
  ClearAboveDiagonal(a);
  const double scale = Normalize(a);
  if (std::isnan(scale)) return std::nullopt;
  std::vector<double> diagonal(size);
  std::vector<double> beside(size);
  std::vector<T> scratch(size);
  Reflections<T> q = {a.From(1, 0), std::vector<T>(size - 1)};
  for (int64_t k = 0; k + 1 < size && !work.stopped(); ++k) {
    T* const v = &a(k + 1, k);
    q.taus[k] = MakeReflection(v, size - k - 1);
    beside[k] = std::real(std::exchange(v[0], 1));
    ReflectBothSides(v, q.taus[k], a.From(k + 1, k + 1), scratch.data());
  }
  for (int64_t k = 0; k < size; ++k) diagonal[k] = std::real(a(k, k));
  const auto turned = Matrix<double>::Identity(with_vectors ? size : 0, size);
  if (!DiagonalizeTridiagonal(work, diagonal, beside, turned))
    return std::nullopt;
  for (double& value : diagonal) value *= scale;
  Matrix<T> vectors(turned.rows, size);
  if (with_vectors) {
    Copy(turned, vectors);
    q.Apply(work, vectors.From(1, 0));
  }
  return {{std::move(diagonal), std::move(vectors)}};
}

TROUPE_FOR_REAL_AND_COMPLEX(HermitianEigensystem);

}  // namespace troupe::algebra
