// General matrices: reflections clear all that is below the first subdiagonal,
// and QR steps then clear that. A real matrix takes two shifts at once, as
// Francis showed, and so stays real until the end.
#include <algorithm>
#include <utility>

#include "runtime/kernels/algebra/eigenvalues.h"
#include "runtime/kernels/algebra/reflections.h"

namespace troupe::algebra {
namespace {

constexpr int64_t kStepsPerEigenvalue = 40;

// Returns the unitary factor, or none of its rows.
template <typename T>
Matrix<T> MakeHessenberg(const Work& work, const Block<T>& a,
                         bool with_vectors) {
  const int64_t size = a.rows;
  Reflections<T> q = {a.From(1, 0), std::vector<T>(size - 1)};
  for (int64_t k = 0; k + 1 < size && !work.stopped(); ++k) {
    T* const v = &a(k + 1, k);
    q.taus[k] = MakeReflection(v, size - k - 1);
    ReflectColumns(v, q.taus[k], a.From(k + 1, k + 1));
    ReflectRows(v, q.taus[k], a.From(0, k + 1));
  }
  Matrix<T> u = Matrix<T>::Identity(with_vectors ? size : 0, size);
  if (with_vectors) q.Apply(work, u.From(1, 0));
  ClearBelowDiagonal(a.From(1, 0));
  return u;
}

// G* t G and u G, for axes k and k + 1. `t` is zero in those rows before column
// `left`, and in those columns after row `bottom`.
template <typename T>
void RotateSimilar(const Rotation<T>& rotation, int64_t k, int64_t left,
                   int64_t bottom, const Block<T>& t, const Block<T>& u) {
  rotation.OnRows(t.From(0, left), k, k + 1);
  rotation.OnColumns(t.Part(0, 0, bottom + 1, t.columns), k, k + 1);
  rotation.OnColumns(u, k, k + 1);
}

// The first row of the block that ends at `last` and has no negligible element
// on its subdiagonal.
template <typename T>
int64_t SplitBlock(const Work& work, const Block<T>& t, int64_t last) {
  const auto size = [](T z) {
    return std::abs(std::real(z)) + std::abs(std::imag(z));
  };
  for (int64_t i = last; i > 0; --i) {
    const double nearby = size(t(i - 1, i - 1)) + size(t(i, i));
    if (size(t(i, i - 1)) <= work.epsilon * std::max(nearby, work.epsilon)) {
      t(i, i - 1) = 0;
      return i;
    }
  }
  return 0;
}

// The eigenvalue of the last 2 x 2 block that is nearer to its last element.
// Now and then another number breaks a cycle.
Complex WilkinsonShift(const Block<Complex>& t, int64_t last, int64_t step) {
  if (step % 10 == 0 && last > 1)
    return std::abs(t(last, last - 1)) + std::abs(t(last - 1, last - 2));
  const Complex half = (t(last - 1, last - 1) - t(last, last)) / 2.0;
  const Complex product = t(last - 1, last) * t(last, last - 1);
  const Complex root = std::sqrt(half * half + product);
  const Complex farther =
      std::abs(half + root) > std::abs(half - root) ? half + root : half - root;
  return farther == 0.0 ? t(last, last) : t(last, last) - product / farther;
}

std::optional<SchurForm> Triangularize(const Work& work, Matrix<Complex> t,
                                       Matrix<Complex> u) {
  int64_t steps_left = kStepsPerEigenvalue * t.rows;
  for (int64_t last = t.rows - 1, step = 0; last > 0;) {
    const int64_t first = SplitBlock(work, t, last);
    if (first == last) {
      --last;
      step = 0;
      continue;
    }
    if (--steps_left < 0 || work.stopped()) return std::nullopt;
    RotateSimilar(Rotation<Complex>::Clearing(
                      t(first, first) - WilkinsonShift(t, last, ++step),
                      t(first + 1, first)),
                  first, first, std::min(first + 2, last), t, u);
    for (int64_t k = first + 1; k < last; ++k) {
      RotateSimilar(Rotation<Complex>::Clearing(t(k, k - 1), t(k + 1, k - 1)),
                    k, k - 1, std::min(k + 2, last), t, u);
      t(k + 1, k - 1) = 0;
    }
  }
  return SchurForm{std::move(t), std::move(u)};
}

// Leaves a real matrix triangular but for 2 x 2 blocks with complex
// eigenvalues.
class FrancisSteps {
 public:
  FrancisSteps(const Block<double>& t, const Block<double>& u) : t_(t), u_(u) {}

  bool Run(const Work& work) {
    int64_t steps_left = kStepsPerEigenvalue * t_.rows;
    for (int64_t last = t_.rows - 1, step = 0; last >= 0;) {
      const int64_t first = SplitBlock(work, t_, last);
      if (last - first < 2) {
        if (first < last) SplitIfReal(first);
        for (; last >= first; --last) t_(last, last) += taken_;
        step = 0;
        continue;
      }
      if (--steps_left < 0 || work.stopped()) return false;
      Chase(ChooseShifts(last, step++), first, last, work.epsilon);
    }
    return true;
  }

 private:
  // The two roots of (x - a) (x - b) = product.
  struct Shifts {
    double a;
    double b;
    double product;
  };

  void TakeFromDiagonal(double amount, int64_t last) {
    taken_ += amount;
    for (int64_t i = 0; i <= last; ++i) t_(i, i) -= amount;
  }

  // The eigenvalues of the last 2 x 2 block, but for every sixteenth step.
  // Those take MATLAB's and EISPACK's arbitrary shifts in turn.
  Shifts ChooseShifts(int64_t last, int64_t step) {
    const Shifts corner = {t_(last, last), t_(last - 1, last - 1),
                           t_(last, last - 1) * t_(last - 1, last)};
    if (step % 32 == 16) {
      TakeFromDiagonal(corner.a, last);
      const double size =
          std::abs(t_(last, last - 1)) + std::abs(t_(last - 1, last - 2));
      return {0.75 * size, 0.75 * size, -0.4375 * size * size};
    }
    const double half = (corner.b - corner.a) / 2;
    const double square = half * half + corner.product;
    if (step % 32 != 0 || square <= 0) return corner;
    const double farther = half + (half < 0 ? -1 : 1) * std::sqrt(square);
    TakeFromDiagonal(corner.a - corner.product / farther, last);
    return {0.964, 0.964, 0.964};
  }

  void Chase(const Shifts& shifts, int64_t first, int64_t last,
             double epsilon) {
    // It starts as low as it can without changing the column before.
    double v[3];
    int64_t start = last - 2;
    for (;; --start) {
      const Block<double> t = t_.From(start, start);
      const double a = shifts.a - t(0, 0);
      const double b = shifts.b - t(0, 0);
      v[0] = (a * b - shifts.product) / t(1, 0) + t(0, 1);
      v[1] = t(1, 1) - t(0, 0) - a - b;
      v[2] = t(2, 1);
      if (start == first ||
          std::abs(t(0, -1)) * (std::abs(v[1]) + std::abs(v[2])) <
              epsilon * v[0] *
                  (std::abs(t(-1, -1)) + std::abs(t(0, 0)) + std::abs(t(1, 1))))
        break;
    }
    for (int64_t k = start; k < last; ++k) {
      const int64_t count = std::min<int64_t>(3, last - k + 1);
      for (int64_t i = 0; k > start && i < count; ++i)
        v[i] = std::exchange(t_(k + i, k - 1), 0);
      const double tau = MakeReflection(v, count);
      if (k > start) {
        t_(k, k - 1) = v[0];
      } else if (k > first) {
        t_(k, k - 1) *= 1 - tau;
      }
      for (int64_t j = k; j < t_.columns; ++j) {
        double* const x = &t_(k, j);
        const double weight =
            tau * (x[0] + v[1] * x[1] + (count == 3 ? v[2] * x[2] : 0));
        x[0] -= weight;
        x[1] -= weight * v[1];
        if (count == 3) x[2] -= weight * v[2];
      }
      ReflectRows(v, tau, t_.Part(0, k, std::min(last, k + 3) + 1, count));
      ReflectRows(v, tau, u_.Part(0, k, u_.rows, count));
    }
  }

  void SplitIfReal(int64_t k) {
    const double half = (t_(k, k) - t_(k + 1, k + 1)) / 2;
    const double square = half * half + t_(k + 1, k) * t_(k, k + 1);
    if (square < 0) return;
    const double farther = half + (half < 0 ? -1 : 1) * std::sqrt(square);
    RotateSimilar(Rotation<double>::Clearing(farther, t_(k + 1, k)), k, k,
                  k + 1, t_, u_);
    t_(k + 1, k) = 0;
  }

  const Block<double> t_;
  const Block<double> u_;
  double taken_ = 0;  // From the diagonal of the rows that are not done.
};

std::optional<SchurForm> Triangularize(const Work& work, Matrix<double> t,
                                       Matrix<double> u) {
  if (!FrancisSteps(t, u).Run(work)) return std::nullopt;
  SchurForm form = {Matrix<Complex>(t.rows, t.columns),
                    Matrix<Complex>(u.rows, u.columns)};
  Copy(t, form.t);
  Copy(u, form.u);
  for (int64_t k = 0; k + 1 < t.rows; ++k) {
    const double below = t(k + 1, k);
    if (below == 0) continue;
    const double half = (t(k, k) - t(k + 1, k + 1)) / 2;
    const double imaginary =
        std::sqrt(std::abs(half * half + below * t(k, k + 1)));
    // The block's eigenvector (x, i), whose phase the whole one inherits.
    const Complex x = Complex(-imaginary, half) / below;
    const double length = std::hypot(std::abs(x), 1);
    RotateSimilar<Complex>({x / length, {0, 1 / length}}, k, k, k + 1, form.t,
                           form.u);
    form.t(k, k) = {t(k + 1, k + 1) + half, imaginary};
    form.t(k + 1, k + 1) = Conj(form.t(k, k));
    form.t(k + 1, k) = 0;
  }
  return form;
}

// Column k ends with a positive number in row k.
Matrix<Complex> TriangularEigenvectors(const Work& work,
                                       const Block<Complex>& t) {
  constexpr double kLarge = 1e100;
  Matrix<Complex> x = Matrix<Complex>::Identity(t.rows, t.rows);
  for (int64_t k = 1; k < t.rows && !work.stopped(); ++k) {
    for (int64_t i = k; i > 0; --i) {
      AddMultiple(x(i, k), t.column(i), x.column(k), i);
      Complex gap = t(k, k) - t(i - 1, i - 1);
      if (std::abs(gap) < 1 / kLarge) gap = -work.epsilon;
      const double size = std::abs(x(i - 1, k) /= gap);
      if (size > kLarge) Scale<Complex>(x.Part(0, k, k + 1, 1), 1 / size);
    }
  }
  return x;
}

}  // namespace

template <typename T>
std::optional<SchurForm> FactorSchur(const Work& work, Matrix<T> a,
                                     bool with_vectors) {
  const double scale = Normalize(a);
  if (std::isnan(scale)) return std::nullopt;
  Matrix<T> u = MakeHessenberg(work, a, with_vectors);
  std::optional<SchurForm> form =
      Triangularize(work, std::move(a), std::move(u));
  if (form) form->scale = scale;
  return form;
}

template <typename T>
std::optional<Eigensystem<Complex, Complex>> GeneralEigensystem(
    const Work& work, Matrix<T> a, bool with_vectors) {
  const int64_t size = a.rows;
  const std::optional<SchurForm> form =
      FactorSchur(work, std::move(a), with_vectors);
  if (!form) return std::nullopt;
  std::vector<Complex> values(size);
  for (int64_t k = 0; k < size; ++k) values[k] = form->t(k, k) * form->scale;
  Matrix<Complex> vectors =
      with_vectors ? Times(work, form->u, TriangularEigenvectors(work, form->t))
                   : Matrix<Complex>(0, size);
  for (int64_t k = 0; with_vectors && k < size; ++k) {
    Complex* const x = vectors.column(k);
    if constexpr (!kIsComplex<T>) {
      const double side = form->t(k, k).imag();
      for (int64_t i = 0; side <= 0 && i < size; ++i)
        x[i] = side == 0 ? x[i].real() : Conj(vectors(i, k - 1));
    }
    Scale<Complex>({x, size, 1, 0}, 1 / std::sqrt(Dot(x, x, size).real()));
  }
  for (int64_t k = 0; kIsComplex<T> && k < size; ++k) {
    int64_t least = k;
    for (int64_t i = k + 1; i < size; ++i) {
      if (std::abs(values[i]) < std::abs(values[least])) least = i;
    }
    std::swap(values[k], values[least]);
    SwapColumns(vectors, k, least);
  }
  return {{std::move(values), std::move(vectors)}};
}

TROUPE_FOR_REAL_AND_COMPLEX(FactorSchur);
TROUPE_FOR_REAL_AND_COMPLEX(GeneralEigensystem);

}  // namespace troupe::algebra
