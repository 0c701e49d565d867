#include "runtime/kernels/algebra/svd.h"

#include <algorithm>
#include <utility>

#include "runtime/kernels/algebra/reflections.h"

namespace troupe::algebra {
namespace {

// q [top, 0; 0, I], with as many columns as `vectors` asks for.
template <typename T, typename Top>
Matrix<T> Extended(const Work& work, const Reflections<T>& q,
                   const Block<Top>& top, SingularVectors vectors) {
  if (vectors == SingularVectors::kNone) return {};
  const int64_t rows = q.vectors.rows;
  Matrix<T> whole = Matrix<T>::Identity(
      rows, vectors == SingularVectors::kFull ? rows : top.columns);
  Copy(top, whole);
  q.Apply(work, whole);
  return whole;
}

template <typename T>
Matrix<T> UpperSquare(const Block<T>& a) {
  Matrix<T> square(a.Part(0, 0, a.columns, a.columns));
  ClearBelowDiagonal(square);
  return square;
}

// Kogbetliantz's method: rotations on both sides, each pair of which clears two
// elements that face each other across the diagonal.
template <typename T>
class JacobiSweeps {
 public:
  JacobiSweeps(const Block<T>& a, Svd<T>& svd) : a_(a), u_(svd.u), v_(svd.v) {}

  void Run(double epsilon) {
    constexpr int kMostSweeps = 100;  // About six are needed.
    double largest = 0;
    for (int64_t i = 0; i < a_.rows; ++i)
      largest = std::max(largest, std::abs(a_(i, i)));
    const auto exceeds = [&](int64_t p, int64_t q, double factor) {
      return std::max(std::abs(a_(p, q)), std::abs(a_(q, p))) >
             std::max(kTiny, factor * epsilon * largest);
    };
    bool changed = true;
    for (int sweep = 0; sweep < kMostSweeps && changed; ++sweep) {
      changed = false;
      for (int64_t p = 1; p < a_.rows; ++p) {
        for (int64_t q = 0; q < p; ++q) {
          if (!exceeds(p, q, 2)) continue;
          changed = true;
          if constexpr (kIsComplex<T>) MakeReal(p, q);
          if (exceeds(p, q, 1)) Clear(p, q);
          largest = std::max({largest, std::abs(a_(p, p)), std::abs(a_(q, q))});
        }
      }
    }
  }

 private:
  void RotateLeft(const Rotation<T>& rotation, int64_t p, int64_t q) {
    rotation.OnRows(a_, p, q);
    rotation.OnColumns(u_, p, q);
  }

  // The factor that makes an element real.
  static T Unphase(T z) {
    return std::abs(std::imag(z)) > kTiny ? std::abs(z) / z : T{1};
  }
  void UnphaseRow(int64_t i, int64_t j) {
    const T factor = Unphase(a_(i, j));
    Scale(a_.Part(i, 0, 1, a_.columns), factor);
    Scale(u_.Part(0, i, u_.rows, 1), Conj(factor));
  }

  void MakeReal(int64_t p, int64_t q) {
    const double length = std::hypot(std::abs(a_(p, p)), std::abs(a_(q, p)));
    if (length < kTiny) {
      UnphaseRow(p, q);
    } else {
      RotateLeft({a_(p, p) / length, a_(q, p) / length}, p, q);
      const T factor = Unphase(a_(p, q));
      Scale(a_.Part(0, q, a_.rows, 1), factor);
      Scale(v_.Part(0, q, v_.rows, 1), factor);
    }
    UnphaseRow(q, q);
  }

  // One rotation makes the 2 x 2 block symmetric, and the smaller of two others
  // then makes it diagonal.
  void Clear(int64_t p, int64_t q) {
    const double pp = std::real(a_(p, p));
    const double pq = std::real(a_(p, q));
    const double qp = std::real(a_(q, p));
    const double qq = std::real(a_(q, q));
    const auto [c, s] = std::abs(qp - pq) < kTiny
                            ? Rotation<double>{1, 0}
                            : Rotation<double>::Clearing(pp + qq, qp - pq);
    const double off = c * pq + s * qq;
    double tangent = 0;
    if (std::abs(off) >= kTiny) {
      const double ratio =
          ((c * pp + s * qp) - (c * qq - s * pq)) / (2 * std::abs(off));
      const double root = std::sqrt(ratio * ratio + 1);
      tangent = std::copysign(1.0, off) / (ratio + (ratio > 0 ? root : -root));
    }
    const double cosine = 1 / std::sqrt(tangent * tangent + 1);
    const double sine = tangent * cosine;
    const double turn = s < 0 ? -1 : 1;
    RotateLeft({turn * (c * cosine - s * sine), turn * (s * cosine + c * sine)},
               p, q);
    const Rotation<T> right = {cosine, sine};
    right.OnColumns(a_, p, q);
    right.OnColumns(v_, p, q);
    a_(p, q) = a_(q, p) = 0;
  }

  const Block<T> a_;
  const Block<T> u_;
  const Block<T> v_;
};

// `svd` comes with the factors that have been taken out of the square `a`.
template <typename T>
void FinishByJacobi(const Work& work, const Block<T>& a, Svd<T>& svd) {
  JacobiSweeps<T>(a, svd).Run(work.epsilon);
  std::vector<double>& values = svd.values;
  values.resize(a.rows);
  for (int64_t i = 0; i < a.rows; ++i) {
    values[i] = std::abs(a(i, i));
    if (values[i] > 0)
      Scale(svd.u.Part(0, i, svd.u.rows, 1), a(i, i) / values[i]);
  }
  for (int64_t i = 0; i < a.rows; ++i) {
    const int64_t best =
        std::max_element(values.begin() + i, values.end()) - values.begin();
    std::swap(values[i], values[best]);
    SwapColumns(svd.u, i, best);
    SwapColumns(svd.v, i, best);
  }
}

// Reflections from the left and the right in turn make a real bidiagonal matrix
// of `a`, which is not wider than it is tall.
template <typename T>
Svd<T> SvdThroughBidiagonal(const Work& work, const Block<T>& a,
                            SingularVectors vectors) {
  const int64_t size = a.columns;
  std::vector<double> diagonal(size);
  std::vector<double> above(size);
  const Matrix<T> row_vectors(size - 1, size - 1);
  Reflections<T> left = {a, std::vector<T>(size)};
  Reflections<T> right = {row_vectors, std::vector<T>(size - 1)};
  for (int64_t k = 0; k < size && !work.stopped(); ++k) {
    left.taus[k] = MakeReflection(&a(k, k), a.rows - k);
    diagonal[k] = std::real(a(k, k));
    if (k + 1 == size) break;
    ReflectColumns(&a(k, k), left.taus[k], a.From(k, k + 1));
    T* const v = &row_vectors(k, k);
    for (int64_t j = k + 1; j < size; ++j) v[j - k - 1] = Conj(a(k, j));
    right.taus[k] = MakeReflection(v, size - k - 1);
    above[k] = std::real(v[0]);
    ReflectRows(v, right.taus[k], a.From(k + 1, k + 1));
  }
  // This is of the transpose.
  Svd<double> inner = BidiagonalSvd(work, diagonal.data(), above.data(), size);
  Svd<T> svd = {std::move(inner.values)};
  if (vectors == SingularVectors::kNone) return svd;
  svd.u = Extended(work, left, inner.v, vectors);
  svd.v = Matrix<T>(size, size);
  Copy(inner.u.Part(0, 0, size, size), svd.v);
  right.Apply(work, svd.v.From(1, 0));
  return svd;
}

}  // namespace

template <typename T>
Svd<T> JacobiSvd(const Work& work, Matrix<T> a, SingularVectors vectors) {
  const int64_t size = std::min(a.rows, a.columns);
  Svd<T> svd = {.u = Matrix<T>::Identity(size, size)};
  if (a.rows == a.columns) {
    svd.v = Matrix<T>::Identity(size, size);
    FinishByJacobi(work, a, svd);
    return svd;
  }
  const bool is_wide = a.columns > a.rows;
  if (is_wide) a = Adjoint(a);
  std::vector<int64_t> order;
  const Reflections<T> q = FactorPivotedQr(work, a, order);
  svd.v = Matrix<T>(size, size);
  for (int64_t j = 0; j < size; ++j) svd.v(order[j], j) = 1;
  if (is_wide) std::swap(svd.u, svd.v);
  FinishByJacobi(work, is_wide ? Adjoint(UpperSquare(a)) : UpperSquare(a), svd);
  Matrix<T>& longer = is_wide ? svd.v : svd.u;
  longer = Extended(work, q, longer, vectors);
  return svd;
}

template <typename T>
Svd<T> FactorSvd(const Work& work, Matrix<T> a, SingularVectors vectors) {
  if (a.columns < kJacobiColumns) return JacobiSvd(work, std::move(a), vectors);
  const bool is_wide = a.columns > a.rows;
  if (is_wide) a = Adjoint(a);
  Svd<T> svd;
  if (a.rows / 4 > a.columns) {
    const Reflections<T> q = FactorQr(work, a);
    svd = SvdThroughBidiagonal(work, UpperSquare(a), vectors);
    svd.u = Extended(work, q, svd.u, vectors);
  } else {
    svd = SvdThroughBidiagonal(work, a, vectors);
  }
  if (is_wide) std::swap(svd.u, svd.v);
  return svd;
}

TROUPE_FOR_REAL_AND_COMPLEX(JacobiSvd);
TROUPE_FOR_REAL_AND_COMPLEX(FactorSvd);

}  // namespace troupe::algebra
