// The square root, logarithm and exponential of a matrix, by the methods of
// Higham's "Functions of Matrices". A matrix that has none gives NaN.
#include <algorithm>
#include <utility>

#include "runtime/kernels/algebra/algebra_kernels.h"
#include "runtime/kernels/algebra/eigenvalues.h"
#include "runtime/kernels/algebra/matrix_op.h"
#include "runtime/kernels/algebra/triangular.h"

namespace troupe::algebra {
namespace {

// The largest sum of a column's magnitudes, or NaN.
template <typename T>
double ColumnNorm(const Block<T>& a) {
  double norm = 0;
  for (int64_t j = 0; j < a.columns && !std::isnan(norm); ++j) {
    double sum = 0;
    for (int64_t i = 0; i < a.rows; ++i) sum += std::abs(a(i, j));
    norm = std::max(sum, norm);
  }
  return norm;
}

template <typename T>
void AddMatrix(double factor, const Block<T>& a, const Block<T>& sum) {
  for (int64_t j = 0; j < a.columns; ++j)
    AddMultiple<T>(factor, a.column(j), sum.column(j), a.rows);
}

// Replaces an upper triangular matrix by its principal root.
void TakeTriangularRoot(const Work& work, const Block<Complex>& t) {
  for (int64_t j = 0; j < t.columns && !work.stopped(); ++j) {
    // Adding zero puts the negative real axis above the cut.
    t(j, j) = std::sqrt(t(j, j) + Complex());
    for (int64_t i = j - 1; i >= 0; --i) {
      if (t(i, j) != 0.0) t(i, j) /= t(i, i) + t(j, j);
      AddMultiple(-t(i, j), t.column(i), t.column(j), i);
    }
  }
}

// Sets the output to u t u*.
void WriteFromSchur(const Problem& problem, const SchurForm& form) {
  const Matrix<Complex> result =
      Times(problem.work, Times(problem.work, form.u, form.t), form.u,
            Form::kAdjointRight);
  for (int64_t i = 0; i < result.rows; ++i) {
    for (int64_t j = 0; j < result.columns; ++j)
      problem.Set(0, i * result.columns + j, result(i, j));
  }
}

template <typename T>
absl::Status WriteNan(const Problem& problem) {
  Fill(problem.OutputRows<T>(0), NotANumber<T>());
  return absl::OkStatus();
}

template <typename T>
absl::Status SquareRoot(const Problem& problem) {
  const std::optional<SchurForm> form =
      FactorSchur(problem.work, problem.Read<T>(0), /*with_vectors=*/true);
  if (!form) return WriteNan<T>(problem);
  for (int64_t i = 0; !kIsComplex<T> && i < form->t.rows; ++i) {
    const Complex value = form->t(i, i);
    if (value.imag() == 0 && value.real() < 0) return WriteNan<T>(problem);
  }
  TakeTriangularRoot(problem.work, form->t);
  Scale<Complex>(form->t, std::sqrt(form->scale));
  WriteFromSchur(problem, *form);
  return absl::OkStatus();
}

// Takes roots until the matrix is I + x with a small x. The logarithm of that
// is the integral of x / (I + s x) over s in [0, 1], for which the
// Gauss-Legendre rule of eight points is then exact enough.
absl::Status Logarithm(const Problem& problem) {
  constexpr double kSmall = 0.3;
  constexpr int kMostRoots = 1100;  // More halve any double to nothing.
  constexpr double kPointsAndWeights[][2] = {
      {0.1834346424956498, 0.3626837833783620},
      {0.5255324099163290, 0.3137066458778873},
      {0.7966664774136267, 0.2223810344533745},
      {0.9602898564975363, 0.1012285362903763}};
  const Work& work = problem.work;
  std::optional<SchurForm> form =
      FactorSchur(work, problem.Read<Complex>(0), /*with_vectors=*/true);
  if (!form || !HasAllPivots(form->t)) return WriteNan<Complex>(problem);
  const int64_t size = form->t.rows;
  const auto identity = Matrix<Complex>::Identity(size, size);
  std::vector<Complex> diagonal(size);
  for (int64_t i = 0; i < size; ++i)
    diagonal[i] = std::log(form->t(i, i) * form->scale + Complex());
  Matrix<Complex> x;
  int roots = 0;
  for (;; ++roots) {
    x = Matrix<Complex>(form->t.From(0, 0));
    AddMatrix(-1, identity, x);
    const double norm = ColumnNorm(x);
    if (norm <= kSmall) break;
    if (!std::isfinite(norm) || roots == kMostRoots || work.stopped())
      return WriteNan<Complex>(problem);
    TakeTriangularRoot(work, form->t);
  }
  Fill<Complex>(form->t, 0);
  for (const auto& [point, weight] : kPointsAndWeights) {
    for (const double s : {(1 - point) / 2, (1 + point) / 2}) {
      const auto divisor = Matrix<Complex>::Identity(size, size);
      AddMatrix(s, x, divisor);
      const Matrix<Complex> quotient(x.From(0, 0));
      SolveTriangular(work, divisor, Triangle::kUpper, quotient);
      AddMatrix(std::ldexp(weight / 2, roots), quotient, form->t);
    }
  }
  for (int64_t i = 0; i < size; ++i) form->t(i, i) = diagonal[i];
  WriteFromSchur(problem, *form);
  return absl::OkStatus();
}

// The Pade approximant of degree seven for a small fraction of the matrix,
// squared again and again.
template <typename T>
absl::Status Exponential(const Problem& problem) {
  constexpr int kDegree = 7;
  const Work& work = problem.work;
  const Matrix<T> a = problem.Read<T>(0);
  const double norm = ColumnNorm(a);
  if (!std::isfinite(norm)) return WriteNan<T>(problem);
  const int squarings = norm < 0.5 ? 0 : std::ilogb(norm) + 2;
  for (int i = 0; i < squarings; ++i) Scale<T>(a, 0.5);
  Matrix<T> power = Matrix<T>::Identity(a.rows, a.rows);
  Matrix<T> result(power.From(0, 0));
  const Matrix<T> divisor(power.From(0, 0));
  double coefficient = 1;
  for (int k = 1; k <= kDegree; ++k) {
    coefficient *= (kDegree - k + 1.0) / (k * (2 * kDegree - k + 1));
    power = Times(work, power, a);
    AddMatrix(coefficient, power, result);
    AddMatrix(k % 2 == 0 ? coefficient : -coefficient, power, divisor);
  }
  SolveByLu(work, divisor, result);
  for (int i = 0; i < squarings; ++i) result = Times(work, result, result);
  problem.Write(0, result);
  return absl::OkStatus();
}

}  // namespace

void AddMatrixFunctionKernels(KernelRegistry& kernels) {
  constexpr int kCopies = 5;
  kernels.Add("MatrixSquareRoot",
              MatrixKernel({LikeLastInput, SquareRoot<double>,
                            SquareRoot<Complex>, kCopies}));
  kernels.Add("MatrixLogarithm",
              MatrixKernel({LikeLastInput, nullptr, Logarithm, kCopies}));
  kernels.Add("MatrixExponential",
              MatrixKernel({LikeLastInput, Exponential<double>,
                            Exponential<Complex>, kCopies}));
}

}  // namespace troupe::algebra
