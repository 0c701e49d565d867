// Ops that give the factors of a matrix.
#include <algorithm>
#include <numeric>
#include <utility>

#include "runtime/kernels/algebra/algebra_kernels.h"
#include "runtime/kernels/algebra/eigenvalues.h"
#include "runtime/kernels/algebra/matrix_op.h"
#include "runtime/kernels/algebra/reflections.h"
#include "runtime/kernels/algebra/svd.h"
#include "runtime/kernels/algebra/triangular.h"
#include "runtime/kernels/common/complex.h"
#include "runtime/kernels/common/dispatch.h"

namespace troupe::algebra {
namespace {

// A matrix that is not positive definite gives NaN.
template <typename T>
absl::Status Cholesky(const Problem& problem) {
  const Matrix<T> a = problem.Read<T>(0);
  if (!FactorCholesky(problem.work, a)) {
    Fill(a, NotANumber<T>());
    ClearAboveDiagonal(a);
  }
  problem.Write(0, a);
  return absl::OkStatus();
}

ResultShapes TwoSquares(const KernelContext& context,
                        const MatrixOptions& options,
                        absl::Span<const Extent> inputs) {
  TROUPE_RETURN_IF_ERROR(ExpectSquare(inputs[1]));
  return LikeLastInput(context, options, inputs);
}

// The symmetric part of inv(L') P inv(L), where P is the lower triangle of L' G
// with its diagonal halved.
absl::Status CholeskyGradient(const Problem& problem) {
  const Matrix<double> factor = problem.Read<double>(0);
  const Matrix<double> gradient = problem.Read<double>(1);
  ClearAboveDiagonal(factor);
  ClearAboveDiagonal(gradient);
  const Matrix<double> upper = Adjoint(factor);
  Matrix<double> x = Times(problem.work, upper, gradient);
  for (int64_t j = 0; j < x.rows; ++j) {
    for (int64_t i = j; i < x.rows; ++i) x(j, i) = x(i, j) /= 2;
  }
  SolveTriangular(problem.work, upper, Triangle::kUpper, x);
  x = Adjoint(x);
  SolveTriangular(problem.work, upper, Triangle::kUpper, x);
  problem.Write(0, x);
  return absl::OkStatus();
}

ResultShapes LuShapes(const KernelContext& /*context*/,
                      const MatrixOptions& /*options*/,
                      absl::Span<const Extent> inputs) {
  TROUPE_RETURN_IF_ERROR(ExpectSquare(inputs[0]));
  const int64_t size = inputs[0].rows;
  return std::vector<Shape>{{size, size}, {size}};
}

template <typename T>
absl::Status Lu(const Problem& problem) {
  const Matrix<T> a = problem.Read<T>(0);
  const std::vector<int64_t> exchanges = FactorLu(problem.work, a);
  if (!HasAllPivots(a)) return InvalidArgument("the matrix is not invertible");
  problem.Write(0, a);
  double* const sources = problem.OutputRows<double>(1).data;
  std::iota(sources, sources + a.rows, 0);
  for (int64_t i = 0; i < a.rows; ++i)
    std::swap(sources[i], sources[exchanges[i]]);
  return absl::OkStatus();
}

ResultShapes QrShapes(const KernelContext& /*context*/,
                      const MatrixOptions& options,
                      absl::Span<const Extent> inputs) {
  const auto [rows, columns] = inputs[0];
  const int64_t inner = options.full_matrices ? rows : std::min(rows, columns);
  return std::vector<Shape>{{rows, inner}, {inner, columns}};
}

template <typename T>
absl::Status Qr(const Problem& problem) {
  const Matrix<T> a = problem.Read<T>(0);
  const Matrix<T> q = Matrix<T>::Identity(a.rows, problem.outputs[0].columns);
  FactorQr(problem.work, a).Apply(problem.work, q);
  ClearBelowDiagonal(a);
  problem.Write(0, q);
  problem.Write(1, a.Part(0, 0, q.columns, a.columns));
  return absl::OkStatus();
}

ResultShapes SvdShapes(const KernelContext& /*context*/,
                       const MatrixOptions& options,
                       absl::Span<const Extent> inputs) {
  const auto [rows, columns] = inputs[0];
  const int64_t size = std::min(rows, columns);
  if (!options.with_vectors) return std::vector<Shape>{{size}};
  const bool full = options.full_matrices;
  return std::vector<Shape>{
      {size}, {rows, full ? rows : size}, {columns, full ? columns : size}};
}

// A matrix that is not finite gives NaN.
template <typename T>
absl::Status SingularValues(const Problem& problem) {
  Matrix<T> a = problem.Read<T>(0);
  const double scale = Normalize(a);
  if (std::isnan(scale) || a.rows == 0 || a.columns == 0) {
    for (int i = 0; i < std::ssize(problem.outputs); ++i) {
      const Block<T> output = problem.OutputRows<T>(i);
      Copy(Matrix<T>::Identity(output.rows, output.columns), output);
      if (std::isnan(scale)) Fill<T>(output, kNan);
    }
    return absl::OkStatus();
  }
  const MatrixOptions& options = problem.options;
  const Svd<T> svd =
      FactorSvd(problem.work, std::move(a),
                !options.with_vectors   ? SingularVectors::kNone
                : options.full_matrices ? SingularVectors::kFull
                                        : SingularVectors::kThin);
  for (int64_t i = 0; i < std::ssize(svd.values); ++i)
    problem.Set(0, i, svd.values[i] * scale);
  if (options.with_vectors) {
    problem.Write(1, svd.u);
    problem.Write(2, svd.v);
  }
  return absl::OkStatus();
}

ResultShapes EigenShapes(const KernelContext& context,
                         const MatrixOptions& options,
                         absl::Span<const Extent> inputs) {
  TROUPE_RETURN_IF_ERROR(ExpectSquare(inputs[0]));
  const int64_t size = inputs[0].rows;
  if (context.num_outputs() == 1) return std::vector<Shape>{{size + 1, size}};
  if (!options.with_vectors) return std::vector<Shape>{{size}};
  return std::vector<Shape>{{size}, {size, size}};
}

template <typename System>
absl::Status WriteEigensystem(const Problem& problem,
                              const std::optional<System>& system) {
  if (!system) {
    return InvalidArgument(
        "the eigenvalues did not converge; the matrix may not be finite");
  }
  for (int64_t i = 0; i < std::ssize(system->values); ++i)
    problem.Set(0, i, system->values[i]);
  if (problem.options.with_vectors) problem.Write(1, system->vectors);
  return absl::OkStatus();
}

template <typename T>
absl::Status HermitianEigenvalues(const Problem& problem) {
  return WriteEigensystem(problem,
                          HermitianEigensystem(problem.work, problem.Read<T>(0),
                                               problem.options.with_vectors));
}

// The op's first version has one output: a row of values over the vectors.
absl::Status StackedEigenvalues(const Problem& problem) {
  const auto system = HermitianEigensystem(
      problem.work, problem.Read<double>(0), /*with_vectors=*/true);
  if (system) {
    CopyTransposed(system->vectors, problem.OutputRows<double>(0).From(0, 1),
                   /*conjugate=*/false);
  }
  return WriteEigensystem(problem, system);
}

template <typename T>
absl::Status Eigenvalues(const Problem& problem) {
  return WriteEigensystem(problem,
                          GeneralEigensystem(problem.work, problem.Read<T>(0),
                                             problem.options.with_vectors));
}

}  // namespace

void AddDecompositionKernels(KernelRegistry& kernels) {
  kernels.Add("Cholesky", MatrixKernel({LikeLastInput, Cholesky<double>,
                                        Cholesky<Complex>}));
  kernels.Add("CholeskyGrad",
              MatrixKernel({TwoSquares, CholeskyGradient, nullptr}));
  kernels.Add("Lu", [](KernelSetup& setup) {
    const DType index = setup.output_types[1];
    if (index != DType::kInt32 && index != DType::kInt64)
      setup.Fail(UnsupportedType(index));
    return MatrixKernel({LuShapes, Lu<double>, Lu<Complex>})(setup);
  });
  kernels.Add("Qr", MatrixKernel({QrShapes, Qr<double>, Qr<Complex>}));
  kernels.Add("Svd", MatrixKernel({SvdShapes, SingularValues<double>,
                                   SingularValues<Complex>, /*copies=*/10}));
  kernels.Add("SelfAdjointEig",
              MatrixKernel({EigenShapes, StackedEigenvalues, nullptr}));
  kernels.Add("SelfAdjointEigV2",
              MatrixKernel({EigenShapes, HermitianEigenvalues<double>,
                            HermitianEigenvalues<Complex>}));
  kernels.Add("Eig", [](KernelSetup& setup) {
    if (!IsComplex(setup.output_types[0]))
      setup.Fail(UnsupportedType(setup.output_types[0]));
    return MatrixKernel(
        {EigenShapes, Eigenvalues<double>, Eigenvalues<Complex>})(setup);
  });
}

}  // namespace troupe::algebra
