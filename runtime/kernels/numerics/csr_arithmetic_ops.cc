// Sums, products and softmaxes of CSR matrices. An entry that comes out as zero
// is kept. Those that make a sparse result spend their time on its structure,
// and so compute in one type whatever they are given.
#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>
#include <utility>

#include "absl/functional/function_ref.h"
#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/array/swap_axes.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/complex.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/math/arithmetic.h"
#include "runtime/kernels/numerics/csr_matrix.h"
#include "runtime/kernels/numerics/numerics_kernels.h"

namespace troupe {
namespace {

using CsrValue = std::complex<double>;

// Real numbers stay real, even if one is infinite.
CsrValue CsrProduct(CsrValue a, CsrValue b) {
  return a.imag() == 0 && b.imag() == 0 ? a.real() * b.real() : a * b;
}

// Input 0 or 1, turned as the attributes of a product say, with values of the
// type `as`.
absl::StatusOr<CsrMatrix> ReadCsrOperand(const KernelContext& context,
                                         const Attributes& attrs, int input,
                                         DType dtype, DType as) {
  TROUPE_ASSIGN_OR_RETURN(CsrMatrix matrix,
                          CsrMatrix::Read(context, input, dtype));
  const bool adjoint = attrs.Bool(input == 0 ? "adjoint_a" : "adjoint_b");
  if (adjoint || attrs.Bool(input == 0 ? "transpose_a" : "transpose_b")) {
    TROUPE_ASSIGN_OR_RETURN(matrix, matrix.Transposed(context, adjoint));
  }
  return matrix.As(context, as);
}

absl::StatusOr<Tensor> TurnedMatrices(const KernelContext& context,
                                      Tensor matrices, bool transpose,
                                      bool conjugate) {
  if (conjugate) {
    TROUPE_ASSIGN_OR_RETURN(matrices, Conjugated(context, matrices));
  }
  if (!transpose) return matrices;
  return AxesSwapped(context, matrices, matrices.rank() - 2,
                     matrices.rank() - 1);
}

template <typename T>
void MultiplyCsrRows(const CsrMatrix& a, const Tensor& b, Tensor& product,
                     int64_t row) {
  const int64_t width = b.shape().back();
  const T* const matrix = b.data<T>() + row / a.height() * a.width() * width;
  T* const sums = product.data<T>() + row * width;
  for (int64_t entry = a.start(row); entry < a.start(row + 1); ++entry) {
    const T factor = a.values.data<T>()[entry];
    const T* const terms = matrix + a.column(entry) * width;
#pragma omp simd
    for (int64_t j = 0; j < width; ++j) sums[j] += factor * terms[j];
  }
}

absl::Status CsrTimesDense(KernelContext& context, const Attributes& attrs,
                           DType dtype) {
  TROUPE_ASSIGN_OR_RETURN(const CsrMatrix a,
                          ReadCsrOperand(context, attrs, 0, dtype, dtype));
  const int rank = static_cast<int>(a.shape.size());
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), rank, "b"));
  const bool adjoint = attrs.Bool("adjoint_b");
  TROUPE_ASSIGN_OR_RETURN(
      const Tensor b,
      TurnedMatrices(context, context.input(1),
                     adjoint || attrs.Bool("transpose_b"), adjoint));
  if (b.dim(rank - 2) != a.width() || (rank == 3 && b.dim(0) != a.batch()))
    return InvalidArgument("cannot multiply ", a.shape, " by ", b.shape());
  Shape shape = a.shape;
  shape.back() = b.shape().back();
  TROUPE_ASSIGN_OR_RETURN(Tensor product, context.Allocate(dtype, shape));
  SetZero(product);
  using Multiplier = decltype(&MultiplyCsrRows<float>);
  TROUPE_ASSIGN_OR_RETURN(
      const Multiplier multiply,
      Dispatch(FieldTypes(), dtype,
               []<typename T>() -> absl::StatusOr<Multiplier> {
                 return &MultiplyCsrRows<T>;
               }));
  context.device().ParallelFor(
      product.size() == 0 ? 0 : a.all_rows(),
      a.values.size() / (a.all_rows() + 1) * (shape.back() / 4 + 4) + 10,
      [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          if (row % 16 == 0 && !context.stop().Check().ok()) return;
          multiply(a, b, product, row);
        }
      });
  TROUPE_RETURN_IF_ERROR(context.stop().Check());
  TROUPE_ASSIGN_OR_RETURN(
      context.output(0),
      TurnedMatrices(context, product, attrs.Bool("transpose_output"),
                     attrs.Bool("conjugate_output")));
  return absl::OkStatus();
}

// Adds a multiple of a matrix's row to the row that is being made.
using AddCsrRow = absl::FunctionRef<void(CsrValue, const CsrMatrix&, int64_t)>;

// The matrix whose rows `make_row` adds up, with their columns in order. It is
// called twice for each row.
absl::StatusOr<CsrMatrix> RowSums(
    const KernelContext& context, const Shape& shape,
    absl::FunctionRef<void(int64_t row, AddCsrRow add)> make_row) {
  TROUPE_ASSIGN_OR_RETURN(CsrMatrix result,
                          CsrMatrix::Empty(context, shape, DType::kComplex128));
  TROUPE_ASSIGN_OR_RETURN(Tensor visits, IndexVector(context, shape.back()));
  TROUPE_ASSIGN_OR_RETURN(Tensor totals,
                          context.Allocate(DType::kComplex128, {shape.back()}));
  int64_t* const last_visit = visits.data<int64_t>();
  CsrValue* const sums = totals.data<CsrValue>();
  int64_t visit = 0;
  for (const bool counts : {true, false}) {
    int64_t* const columns = result.columns.data<int64_t>();
    for (int64_t row = 0, next = 0; row < result.all_rows(); ++row) {
      TROUPE_RETURN_IF_ERROR(context.stop().Check());
      const int64_t first = next;
      ++visit;
      make_row(row, [&](CsrValue factor, const CsrMatrix& from, int64_t i) {
        for (int64_t entry = from.start(i); entry < from.start(i + 1);
             ++entry) {
          const int64_t j = from.column(entry);
          if (std::exchange(last_visit[j], visit) != visit) {
            sums[j] = 0;
            if (!counts) columns[next] = j;
            ++next;
          }
          if (!counts)
            sums[j] += CsrProduct(factor, from.values.data<CsrValue>()[entry]);
        }
      });
      if (counts) {
        result.starts.data<int64_t>()[row + 1] = next - first;
        continue;
      }
      std::sort(columns + first, columns + next);
      for (int64_t entry = first; entry < next; ++entry)
        result.values.data<CsrValue>()[entry] = sums[columns[entry]];
    }
    if (counts) TROUPE_RETURN_IF_ERROR(result.MakeRoom(context));
  }
  return result;
}

// The shape with a's rows and b's columns. A batch of one is repeated.
absl::StatusOr<Shape> JointCsrShape(const CsrMatrix& a, const CsrMatrix& b,
                                    bool sizes_agree) {
  if (!sizes_agree || a.shape.size() != b.shape.size() ||
      (a.batch() != b.batch() && a.batch() != 1 && b.batch() != 1))
    return InvalidArgument("the shapes ", a.shape, " and ", b.shape, " differ");
  Shape shape = a.shape;
  shape.back() = b.width();
  if (shape.size() == 3 && a.batch() == 1) shape[0] = b.batch();
  return shape;
}

absl::Status CsrTimesCsr(KernelContext& context, const Attributes& attrs,
                         DType dtype) {
  TROUPE_ASSIGN_OR_RETURN(
      const CsrMatrix a,
      ReadCsrOperand(context, attrs, 0, dtype, DType::kComplex128));
  TROUPE_ASSIGN_OR_RETURN(
      const CsrMatrix b,
      ReadCsrOperand(context, attrs, 1, dtype, DType::kComplex128));
  TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                          JointCsrShape(a, b, a.width() == b.height()));
  const auto make_row = [&](int64_t row, AddCsrRow add) {
    const int64_t first = row / a.height() % b.batch() * b.height();
    row %= a.all_rows();
    for (int64_t entry = a.start(row); entry < a.start(row + 1); ++entry)
      add(a.values.data<CsrValue>()[entry], b, first + a.column(entry));
  };
  TROUPE_ASSIGN_OR_RETURN(const CsrMatrix product,
                          RowSums(context, shape, make_row));
  return product.Write(context, dtype);
}

absl::StatusOr<CsrMatrix> WeightedCsrSum(const KernelContext& context,
                                         CsrValue alpha, CsrMatrix a,
                                         CsrValue beta, CsrMatrix b) {
  TROUPE_ASSIGN_OR_RETURN(a, a.As(context, DType::kComplex128));
  TROUPE_ASSIGN_OR_RETURN(b, b.As(context, DType::kComplex128));
  TROUPE_ASSIGN_OR_RETURN(
      const Shape shape,
      JointCsrShape(a, b, a.height() == b.height() && a.width() == b.width()));
  return RowSums(context, shape, [&](int64_t row, AddCsrRow add) {
    add(alpha, a, row % a.all_rows());
    add(beta, b, row % b.all_rows());
  });
}

absl::Status CsrPlusCsr(KernelContext& context, const Attributes& /*attrs*/,
                        DType dtype) {
  CsrMatrix terms[2];
  CsrValue factors[2];
  for (const int i : {0, 1}) {
    TROUPE_ASSIGN_OR_RETURN(terms[i], CsrMatrix::Read(context, i, dtype));
    TROUPE_RETURN_IF_ERROR(
        ExpectRank(context.input(2 + i), 0, i == 0 ? "alpha" : "beta"));
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor factor,
        Converted(context, context.input(2 + i), DType::kComplex128));
    factors[i] = factor.scalar<CsrValue>();
  }
  TROUPE_ASSIGN_OR_RETURN(
      const CsrMatrix sum,
      WeightedCsrSum(context, factors[0], terms[0], factors[1], terms[1]));
  return sum.Write(context, dtype);
}

// A copy of the values, in which an op may work.
absl::StatusOr<CsrMatrix> ReadOwnCsr(const KernelContext& context, DType dtype,
                                     DType as) {
  TROUPE_ASSIGN_OR_RETURN(CsrMatrix matrix, CsrMatrix::Read(context, 0, dtype));
  TROUPE_ASSIGN_OR_RETURN(Tensor copy,
                          context.Allocate(as, matrix.values.shape()));
  TROUPE_RETURN_IF_ERROR(ConvertElements(matrix.values, copy));
  matrix.values = std::move(copy);
  return matrix;
}

absl::Status CsrTimesScalars(KernelContext& context,
                             const Attributes& /*attrs*/, DType dtype) {
  TROUPE_ASSIGN_OR_RETURN(CsrMatrix a,
                          ReadOwnCsr(context, dtype, DType::kComplex128));
  TROUPE_ASSIGN_OR_RETURN(
      const Tensor b, Converted(context, context.input(1), DType::kComplex128));
  if (b.rank() > 0 &&
      (a.shape.size() != 3 || b.shape() != Shape{a.batch(), 1, 1})) {
    return InvalidArgument(
        "b must be a scalar or have one for each matrix, but has shape ",
        b.shape());
  }
  for (int64_t row = 0; row < a.all_rows(); ++row) {
    const CsrValue factor = b.data<CsrValue>()[row / a.height() % b.size()];
    for (int64_t entry = a.start(row); entry < a.start(row + 1); ++entry)
      a.values.data<CsrValue>()[entry] =
          CsrProduct(a.values.data<CsrValue>()[entry], factor);
  }
  return a.Write(context, dtype);
}

// Missing entries count as minus infinity.
absl::Status CsrSoftmax(KernelContext& context, const Attributes& /*attrs*/,
                        DType dtype) {
  TROUPE_ASSIGN_OR_RETURN(CsrMatrix a,
                          ReadOwnCsr(context, dtype, DType::kDouble));
  for (int64_t row = 0; row < a.all_rows(); ++row) {
    const absl::Span<double> values = a.values.flat<double>().subspan(
        a.start(row), a.start(row + 1) - a.start(row));
    double largest = -std::numeric_limits<double>::infinity();
    for (const double value : values) largest = std::max(largest, value);
    double sum = 0;
    for (double& value : values) sum += value = std::exp(value - largest);
    for (double& value : values) value /= sum;
  }
  return a.Write(context, dtype);
}

// The result has the softmax's entries, whichever the gradient has.
absl::Status CsrSoftmaxGradient(KernelContext& context, const Attributes& attrs,
                                DType dtype) {
  TROUPE_ASSIGN_OR_RETURN(CsrMatrix y,
                          ReadOwnCsr(context, dtype, DType::kDouble));
  TROUPE_ASSIGN_OR_RETURN(
      const CsrMatrix dy,
      ReadCsrOperand(context, attrs, 1, dtype, DType::kDouble));
  if (y.shape != dy.shape)
    return InvalidArgument("the shapes ", y.shape, " and ", dy.shape,
                           " differ");
  TROUPE_ASSIGN_OR_RETURN(Tensor dense_row,
                          context.Allocate(DType::kDouble, {y.width()}));
  SetZero(dense_row);
  double* const spread = dense_row.data<double>();
  double* const values = y.values.data<double>();
  for (int64_t row = 0; row < y.all_rows(); ++row) {
    for (int64_t i = dy.start(row); i < dy.start(row + 1); ++i)
      spread[dy.column(i)] = dy.values.data<double>()[i];
    double mean = 0;
    for (int64_t i = y.start(row); i < y.start(row + 1); ++i)
      mean += values[i] * spread[y.column(i)];
    for (int64_t i = y.start(row); i < y.start(row + 1); ++i)
      values[i] *= spread[y.column(i)] - mean;
    for (int64_t i = dy.start(row); i < dy.start(row + 1); ++i)
      spread[dy.column(i)] = 0;
  }
  return y.Write(context, dtype);
}

}  // namespace

absl::StatusOr<VariantPtr> SumOfCsrMatrices(const KernelContext& context,
                                            const Variant& a,
                                            const Variant& b) {
  TROUPE_ASSIGN_OR_RETURN(const CsrMatrix first, CsrMatrix::Of(&a));
  TROUPE_ASSIGN_OR_RETURN(const CsrMatrix second, CsrMatrix::Of(&b));
  const DType dtype = first.values.dtype();
  if (dtype != second.values.dtype())
    return InvalidArgument("cannot add a matrix of ", dtype, " to one of ",
                           second.values.dtype());
  TROUPE_ASSIGN_OR_RETURN(const CsrMatrix sum,
                          WeightedCsrSum(context, 1, first, 1, second));
  return sum.ToVariant(context, dtype);
}

void AddCsrArithmeticKernels(KernelRegistry& kernels) {
  kernels.Add("SparseMatrixAdd", CsrKernel(CsrPlusCsr));
  kernels.Add("SparseMatrixMatMul", CsrKernel(CsrTimesDense));
  kernels.Add("SparseMatrixMul", CsrKernel(CsrTimesScalars));
  kernels.Add("SparseMatrixSparseMatMul", CsrKernel(CsrTimesCsr));
  kernels.Add("SparseMatrixSoftmax",
              CsrKernel(CsrSoftmax, /*takes_complex=*/false));
  kernels.Add("SparseMatrixSoftmaxGrad",
              CsrKernel(CsrSoftmaxGradient, /*takes_complex=*/false));
}

}  // namespace troupe
