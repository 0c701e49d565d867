// Linear systems, least squares, inverses and determinants.
#include <algorithm>

#include "runtime/kernels/algebra/algebra_kernels.h"
#include "runtime/kernels/algebra/matrix_op.h"
#include "runtime/kernels/algebra/reflections.h"
#include "runtime/kernels/algebra/triangular.h"
#include "runtime/kernels/common/arguments.h"

namespace troupe::algebra {
namespace {

// MatrixSolve, or with no right-hand side MatrixInverse.
template <typename T>
absl::Status SolveGeneral(const Problem& problem) {
  const Matrix<T> a = problem.ReadOperator<T>();
  const Matrix<T> x = problem.inputs.size() == 1
                          ? Matrix<T>::Identity(a.rows, a.rows)
                          : problem.Read<T>(1);
  if (!SolveByLu(problem.work, a, x))
    return InvalidArgument("the matrix is not invertible");
  problem.Write(0, x);
  return absl::OkStatus();
}

template <typename T>
absl::Status SolveOneTriangle(const Problem& problem) {
  const bool lower = problem.options.lower != problem.options.adjoint;
  const Matrix<T> x = problem.Read<T>(1);
  SolveTriangular(problem.work, problem.ReadOperator<T>(),
                  lower ? Triangle::kLower : Triangle::kUpper, x);
  problem.Write(0, x);
  return absl::OkStatus();
}

ResultShapes DeterminantShapes(const KernelContext& context,
                               const MatrixOptions& /*options*/,
                               absl::Span<const Extent> inputs) {
  TROUPE_RETURN_IF_ERROR(ExpectSquare(inputs[0]));
  return std::vector<Shape>(context.num_outputs());
}

// With two outputs, gives the sign and the logarithm of the magnitude.
template <typename T>
absl::Status Determinant(const Problem& problem) {
  const Matrix<T> a = problem.Read<T>(0);
  const std::vector<int64_t> exchanges = FactorLu(problem.work, a);
  T sign = 1;
  double logarithm = 0;
  for (int64_t i = 0; i < a.rows; ++i) {
    const double magnitude = std::abs(a(i, i));
    logarithm += std::log(magnitude);
    sign *= magnitude == 0          ? T{}
            : std::isinf(magnitude) ? std::copysign(1.0, std::real(a(i, i)))
                                    : a(i, i) / magnitude;
    if (exchanges[i] != i) sign = -sign;
  }
  if (problem.outputs.size() == 1) {
    problem.Set(0, 0, sign * std::exp(logarithm));
  } else {
    problem.Set(0, 0, sign);
    problem.Set(1, 0, logarithm);
  }
  return absl::OkStatus();
}

ResultShapes LeastSquaresShapes(const KernelContext& context,
                                const MatrixOptions& /*options*/,
                                absl::Span<const Extent> inputs) {
  TROUPE_RETURN_IF_ERROR(ExpectRows(inputs[1], inputs[0].rows));
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(2), 0, "l2_regularizer"));
  if (!(context.input(2).scalar<double>() >= 0))
    return InvalidArgument("l2_regularizer must not be negative");
  return std::vector<Shape>{{inputs[0].columns, inputs[1].columns}};
}

template <typename T>
absl::Status SolveNormalEquations(const Problem& problem) {
  const Work& work = problem.work;
  const Matrix<T> a = problem.Read<T>(0);
  const bool is_tall = a.rows >= a.columns;
  const Matrix<T> gram =
      Times(work, a, a, is_tall ? Form::kAdjointLeft : Form::kAdjointRight);
  for (int64_t i = 0; i < gram.rows; ++i)
    gram(i, i) += problem.context.input(2).scalar<double>();
  if (!FactorCholesky(work, gram)) {
    return InvalidArgument(
        "the matrix is rank deficient or ill-conditioned; set fast to false, "
        "or raise l2_regularizer");
  }
  Matrix<T> x = problem.Read<T>(1);
  if (is_tall) x = Times(work, a, x, Form::kAdjointLeft);
  SolveTriangular(work, gram, Triangle::kLower, x);
  SolveTriangular(work, Adjoint(gram), Triangle::kUpper, x);
  if (!is_tall) x = Times(work, a, x, Form::kAdjointLeft);
  problem.Write(0, x);
  return absl::OkStatus();
}

// The shortest of the best solutions, by a complete orthogonal decomposition.
// As in TensorFlow, the regulariser is not used.
template <typename T>
void SolveWhateverTheRank(const Problem& problem) {
  const Work& work = problem.work;
  const Matrix<T> a = problem.Read<T>(0);
  const Block<T> solution_rows = problem.OutputRows<T>(0);
  const double scale = Normalize(a);
  if (std::isnan(scale)) return Fill(solution_rows, NotANumber<T>());
  std::vector<int64_t> order;
  const Matrix<T> b = problem.Read<T>(1);
  FactorPivotedQr(work, a, order).ApplyAdjoint(work, b);
  const int64_t size = std::min(a.rows, a.columns);
  int64_t rank = 0;
  while (rank < size &&
         std::abs(a(rank, rank)) > work.epsilon * size * std::abs(a(0, 0)))
    ++rank;
  const Block<T> r = a.Part(0, 0, rank, a.columns);
  const Matrix<T> x(a.columns, b.columns);
  Copy(b.Part(0, 0, rank, b.columns), x);
  if (rank == a.columns) {
    SolveTriangular(work, r, Triangle::kUpper, x);
  } else {
    ClearBelowDiagonal(r);
    const Matrix<T> turned = Adjoint(r);
    const Reflections<T> z = FactorQr(work, turned);
    SolveTriangular(work, Adjoint(turned.Part(0, 0, rank, rank)),
                    Triangle::kLower, x.Part(0, 0, rank, x.columns));
    z.Apply(work, x);
  }
  for (int64_t i = 0; i < x.rows; ++i) {
    for (int64_t j = 0; j < x.columns; ++j)
      solution_rows(j, order[i]) = x(i, j) / scale;
  }
}

template <typename T>
absl::Status LeastSquares(const Problem& problem) {
  if (problem.options.fast) return SolveNormalEquations<T>(problem);
  SolveWhateverTheRank<T>(problem);
  return absl::OkStatus();
}

}  // namespace

void AddSolverKernels(KernelRegistry& kernels) {
  for (const char* op : {"MatrixInverse", "MatrixSolve"}) {
    kernels.Add(op, MatrixKernel({LikeLastInput, SolveGeneral<double>,
                                  SolveGeneral<Complex>}));
  }
  kernels.Add("MatrixTriangularSolve",
              MatrixKernel({.shapes = LikeLastInput,
                            .real = SolveOneTriangle<double>,
                            .complex = SolveOneTriangle<Complex>,
                            .broadcasts = true}));
  for (const char* op : {"MatrixDeterminant", "LogMatrixDeterminant"}) {
    kernels.Add(op, MatrixKernel({DeterminantShapes, Determinant<double>,
                                  Determinant<Complex>}));
  }
  kernels.Add("MatrixSolveLs", MatrixKernel({.shapes = LeastSquaresShapes,
                                             .real = LeastSquares<double>,
                                             .complex = LeastSquares<Complex>,
                                             .other_inputs = 1}));
}

}  // namespace troupe::algebra
