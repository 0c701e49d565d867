// Matrices that are given as a few diagonals. These ops work on whole rows of
// the right-hand side, which are the columns of its view.
#include <algorithm>
#include <utility>

#include "runtime/kernels/algebra/algebra_kernels.h"
#include "runtime/kernels/algebra/matrix_op.h"

namespace troupe::algebra {
namespace {

// Adds a multiple of one row of the solution to another.
template <typename T>
void AddRow(const Block<T>& rows, T factor, int64_t from, int64_t to) {
  AddMultiple(factor, rows.column(from), rows.column(to), rows.rows);
}

template <typename T>
void DivideRow(const Block<T>& rows, int64_t row, T divisor) {
  for (int64_t j = 0; j < rows.rows; ++j) rows(j, row) /= divisor;
}

ResultShapes BandedShapes(const KernelContext& context,
                          const MatrixOptions& /*options*/,
                          absl::Span<const Extent> inputs) {
  if (context.input(0).size() == 0 || context.input(1).size() == 0)
    return InvalidArgument("the bands and right-hand side must not be empty");
  TROUPE_RETURN_IF_ERROR(ExpectRows(inputs[1], inputs[0].columns));
  return std::vector<Shape>{{inputs[1].rows, inputs[1].columns}};
}

// The bands run from the top down. Each holds an element under the number of
// its row.
template <typename T>
absl::Status SolveBanded(const Problem& problem) {
  const Block<T> bands = problem.InputRows<T>(0);
  const Block<T> x = problem.OutputRows<T>(0);
  const bool lower = problem.options.lower;
  const bool adjoint = problem.options.adjoint;
  const auto element = [&](int64_t i, int64_t j) {
    const int64_t distance = std::abs(i - j);
    const T stored =
        bands(adjoint ? j : i, lower ? distance : bands.columns - 1 - distance);
    return adjoint ? Conj(stored) : stored;
  };
  Copy(problem.InputRows<T>(1), x);
  const int64_t direction = lower != adjoint ? 1 : -1;
  for (int64_t step = 0; step < x.columns && !problem.work.stopped(); ++step) {
    const int64_t i = direction > 0 ? step : x.columns - 1 - step;
    for (int64_t back = std::min(step, bands.columns - 1); back > 0; --back)
      AddRow(x, -element(i, i - direction * back), i - direction * back, i);
    if (element(i, i) == T{})
      return InvalidArgument("the matrix is not invertible");
    DivideRow(x, i, element(i, i));
  }
  return absl::OkStatus();
}

// The diagonals are three rows of one input, or one row of each of three.
ResultShapes TridiagonalShapes(const KernelContext& /*context*/,
                               const MatrixOptions& /*options*/,
                               absl::Span<const Extent> inputs) {
  const auto [size, columns] = inputs.back();
  const int64_t rows = inputs.size() == 2 ? 3 : 1;
  for (const Extent& diagonals : inputs.first(inputs.size() - 1)) {
    if (diagonals.rows != rows || diagonals.columns != size) {
      return InvalidArgument("the diagonals must be ", rows, " x ", size,
                             ", but are ", diagonals.rows, " x ",
                             diagonals.columns);
    }
  }
  return std::vector<Shape>{{size, columns}};
}

template <typename T>
absl::Status MultiplyTridiagonal(const Problem& problem) {
  const Block<T> x = problem.InputRows<T>(3);
  const Block<T> product = problem.OutputRows<T>(0);
  Fill(product, T{});
  for (int diagonal = 0; diagonal < 3; ++diagonal) {
    const T* const factors = problem.InputRows<T>(diagonal).data;
    for (int64_t i = 0; i < x.columns; ++i) {
      if (const int64_t j = i + 1 - diagonal; j >= 0 && j < x.columns)
        AddMultiple(factors[i], x.column(j), product.column(i), x.rows);
    }
  }
  return absl::OkStatus();
}

// Moves a pivot away from zero, by doubling steps, until dividing `row` by it
// gives nothing larger than 1 / tiny.
template <typename T>
T Perturbed(T pivot, const Block<T>& row, double step, double tiny) {
  double largest = 0;
  for (int64_t j = 0; j < row.rows; ++j)
    largest = std::max(largest, std::abs(row(j, 0)));
  step = std::copysign(std::max(step, tiny), std::real(pivot));
  for (; std::abs(pivot) < 1 &&
         (pivot == T{} || std::abs(pivot) < largest * tiny);
       step *= 2)
    pivot += step;
  return pivot;
}

// Gaussian elimination. A singular matrix gives NaN, unless it is perturbed.
template <typename T>
absl::Status SolveTridiagonal(const Problem& problem) {
  const MatrixOptions& options = problem.options;
  const Block<T> given = problem.InputRows<T>(0);
  const Block<T> x = problem.OutputRows<T>(0);
  const int64_t size = x.columns;
  Copy(problem.InputRows<T>(1), x);
  // Column i is row i of the upper factor, from its diagonal on.
  const Matrix<T> u(3, size);
  u(0, 0) = given(0, 1);
  if (size > 1) u(1, 0) = given(0, 0);
  // Inverse iteration, which perturbs, weighs each pivot against its own row.
  const auto weight = [&](const T* row) {
    return options.perturb_singular
               ? std::abs(row[0]) + std::abs(row[1]) + std::abs(row[2])
               : 1.0;
  };
  double upper_weight = weight(u.column(0));
  for (int64_t i = 0; i + 1 < size; ++i) {
    T row[3] = {given(i + 1, 2), given(i + 1, 1),
                i + 2 < size ? given(i + 1, 0) : T{}};
    const double lower_weight = weight(row);
    if (options.partial_pivoting && row[0] != T{} &&
        (u(0, i) == T{} ||
         std::abs(row[0]) / lower_weight > std::abs(u(0, i)) / upper_weight)) {
      std::swap_ranges(row, row + 3, u.column(i));
      SwapColumns(x, i, i + 1);
    } else {
      upper_weight = lower_weight;
    }
    const T factor = row[0] == T{} ? T{} : row[0] / u(0, i);
    u(0, i + 1) = row[1] - factor * u(1, i);
    u(1, i + 1) = row[2] - factor * u(2, i);
    AddRow(x, -factor, i, i + 1);
  }
  double largest = 0;
  for (int64_t i = 0; options.perturb_singular && i < 3 * size; ++i)
    largest = std::max(largest, std::abs(u(i % 3, i / 3)));
  const double epsilon = problem.work.epsilon;
  const double tiny =
      epsilon > kEpsilon ? std::numeric_limits<float>::min() : kTiny;
  for (int64_t i = size - 1; i >= 0; --i) {
    for (int64_t k = 1; k < 3 && i + k < size; ++k)
      AddRow(x, -u(k, i), i + k, i);
    T pivot = u(0, i);
    if (options.perturb_singular)
      pivot =
          Perturbed(pivot, x.Part(0, i, x.rows, 1), epsilon * largest, tiny);
    if (pivot == T{}) {
      Fill<T>(x, kNan);
      break;
    }
    DivideRow(x, i, pivot);
  }
  return absl::OkStatus();
}

}  // namespace

void AddBandedKernels(KernelRegistry& kernels) {
  kernels.Add("BandedTriangularSolve",
              MatrixKernel({.shapes = BandedShapes,
                            .real = SolveBanded<double>,
                            .complex = SolveBanded<Complex>,
                            .copies = 0,
                            .broadcasts = true}));
  kernels.Add("TridiagonalMatMul",
              MatrixKernel({TridiagonalShapes, MultiplyTridiagonal<double>,
                            MultiplyTridiagonal<Complex>, /*copies=*/0}));
  kernels.Add("TridiagonalSolve",
              MatrixKernel({TridiagonalShapes, SolveTridiagonal<double>,
                            SolveTridiagonal<Complex>, /*copies=*/1}));
}

}  // namespace troupe::algebra
