// The Cholesky factor of a CSR matrix, and an order of its rows that keeps that
// sparse. Both read the lower triangle.
#include <algorithm>
#include <cmath>
#include <complex>
#include <numeric>
#include <utility>

#include "Eigen/OrderingMethods"
#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/numerics/csr_matrix.h"
#include "runtime/kernels/numerics/numerics_kernels.h"

namespace troupe {
namespace {

using FactorValue = std::complex<double>;

absl::StatusOr<CsrMatrix> ReadSquareCsr(const KernelContext& context,
                                        DType dtype) {
  TROUPE_ASSIGN_OR_RETURN(CsrMatrix a, CsrMatrix::Read(context, 0, dtype));
  if (a.height() == a.width()) return a;
  return InvalidArgument("the matrices must be square, but have shape ",
                         a.shape);
}

// One element for each row.
Shape ShapeOfOrders(const CsrMatrix& a) {
  return Shape(a.shape.begin(), a.shape.end() - 1);
}

// The lower triangle of the Hermitian matrix whose row and column i are those
// of `a` that orders[i] names.
absl::StatusOr<CsrMatrix> Reordered(const KernelContext& context,
                                    const CsrMatrix& a, const Tensor& orders) {
  TROUPE_RETURN_IF_ERROR(ExpectShape(orders, ShapeOfOrders(a), "permutation"));
  const int64_t size = a.height();
  TROUPE_ASSIGN_OR_RETURN(Tensor inverse,
                          IndexVector(context, a.all_rows(), kNoRow));
  int64_t* const place_of = inverse.data<int64_t>();
  for (int64_t i = 0; i < a.all_rows(); ++i) {
    const int64_t source = orders.data<int32_t>()[i];
    if (source < 0 || source >= size ||
        std::exchange(place_of[i - i % size + source], i % size) != kNoRow)
      return InvalidArgument("permutation must name each row once");
  }
  TROUPE_ASSIGN_OR_RETURN(Tensor rows, IndexVector(context, a.values.size()));
  TROUPE_ASSIGN_OR_RETURN(Tensor columns, IndexVector(context, rows.size()));
  TROUPE_ASSIGN_OR_RETURN(Tensor values,
                          context.Allocate(DType::kComplex128, rows.shape()));
  int64_t count = 0;
  for (int64_t row = 0; row < a.all_rows(); ++row) {
    const int64_t first = row - row % size;
    for (int64_t entry = a.start(row); entry < a.start(row + 1); ++entry) {
      if (first + a.column(entry) > row) continue;
      const int64_t i = place_of[row];
      const int64_t j = place_of[first + a.column(entry)];
      const FactorValue value = a.values.data<FactorValue>()[entry];
      rows.data<int64_t>()[count] = first + std::max(i, j);
      columns.data<int64_t>()[count] = std::min(i, j);
      values.data<FactorValue>()[count++] = i < j ? std::conj(value) : value;
    }
  }
  return CsrMatrix::FromEntries(context, a.shape, rows.Rows(0, count), columns,
                                values);
}

// Finds where the factor of the lower triangle `a` has entries. Those of a row
// are all that lie on the elimination tree's paths from its own up to it.
absl::StatusOr<CsrMatrix> FactorPattern(const KernelContext& context,
                                        const CsrMatrix& a) {
  TROUPE_ASSIGN_OR_RETURN(
      CsrMatrix factor, CsrMatrix::Empty(context, a.shape, DType::kComplex128));
  TROUPE_ASSIGN_OR_RETURN(Tensor tree,
                          IndexVector(context, 2 * a.all_rows(), kNoRow));
  int64_t* const parent = tree.data<int64_t>();
  int64_t* const reached_from = parent + a.all_rows();
  for (const bool counts : {true, false}) {
    int64_t* const columns = factor.columns.data<int64_t>();
    for (int64_t row = 0, next = 0; row < a.all_rows(); ++row) {
      TROUPE_RETURN_IF_ERROR(context.stop().Check());
      const int64_t first_row = row - row % a.height();
      const int64_t first = next;
      const auto reach = [&](int64_t node) {
        reached_from[node] = row;
        if (!counts) columns[next] = node - first_row;
        ++next;
      };
      reach(row);
      for (int64_t entry = a.start(row); entry < a.start(row + 1); ++entry) {
        for (int64_t node = first_row + a.column(entry);
             reached_from[node] != row; node = parent[node]) {
          reach(node);
          if (parent[node] == kNoRow) parent[node] = row;
        }
      }
      if (counts) {
        factor.starts.data<int64_t>()[row + 1] = next - first;
      } else {
        std::sort(columns + first, columns + next);
      }
    }
    if (counts) TROUPE_RETURN_IF_ERROR(factor.MakeRoom(context));
  }
  return factor;
}

absl::Status CsrCholesky(KernelContext& context, const Attributes& /*attrs*/,
                         DType dtype) {
  TROUPE_ASSIGN_OR_RETURN(CsrMatrix a, ReadSquareCsr(context, dtype));
  TROUPE_ASSIGN_OR_RETURN(a, a.As(context, DType::kComplex128));
  TROUPE_ASSIGN_OR_RETURN(a, Reordered(context, a, context.input(1)));
  TROUPE_ASSIGN_OR_RETURN(CsrMatrix factor, FactorPattern(context, a));
  TROUPE_ASSIGN_OR_RETURN(Tensor dense_row,
                          context.Allocate(DType::kComplex128, {a.width()}));
  SetZero(dense_row);
  FactorValue* const x = dense_row.data<FactorValue>();
  FactorValue* const values = factor.values.data<FactorValue>();
  for (int64_t row = 0; row < a.all_rows(); ++row) {
    TROUPE_RETURN_IF_ERROR(context.stop().Check());
    const int64_t first_row = row - row % a.height();
    for (int64_t entry = a.start(row); entry < a.start(row + 1); ++entry)
      x[a.column(entry)] += a.values.data<FactorValue>()[entry];
    const int64_t end = factor.start(row + 1);
    for (int64_t entry = factor.start(row); entry < end; ++entry) {
      const int64_t j = factor.column(entry);
      const int64_t diagonal = factor.start(first_row + j + 1) - 1;
      FactorValue rest = x[j];
      for (int64_t k = factor.start(first_row + j); k < diagonal; ++k)
        rest -= x[factor.column(k)] * std::conj(values[k]);
      if (entry == diagonal && rest.real() <= 0) {
        return InvalidArgument("matrix ", row / a.height(),
                               " is not positive definite");
      }
      x[j] = values[entry] = entry == diagonal ? std::sqrt(rest.real())
                                               : rest / values[diagonal].real();
    }
    for (int64_t entry = factor.start(row); entry < end; ++entry)
      x[factor.column(entry)] = 0;
  }
  return factor.Write(context, dtype);
}

// Amestoy, Davis and Duff's approximate minimum degree. Eigen's routine takes
// both triangles with their rows in order, and uses no values.
void OrderByMinimumDegree(const CsrMatrix& a, int64_t first_row,
                          int32_t* order) {
  const int size = static_cast<int>(a.height());
  const auto for_each_entry = [&](absl::FunctionRef<void(int, int)> visit) {
    for (int i = 0; i < size; ++i) {
      for (int64_t entry = a.start(first_row + i);
           entry < a.start(first_row + i + 1); ++entry) {
        const int j = static_cast<int>(a.column(entry));
        if (j <= i) visit(i, j);
        if (j < i) visit(j, i);
      }
    }
  };
  Eigen::SparseMatrix<float> pattern(size, size);
  int* const starts = pattern.outerIndexPtr();
  for_each_entry([&](int i, int /*j*/) { ++starts[i]; });
  std::partial_sum(starts, starts + size + 1, starts);
  pattern.resizeNonZeros(starts[size]);
  int* const rows = pattern.innerIndexPtr();
  for_each_entry([&](int i, int j) { rows[--starts[i]] = j; });
  int kept = 0;
  for (int i = 0; i < size; ++i) {
    int* const begin = rows + std::exchange(starts[i], kept);
    int* const end = rows + starts[i + 1];
    std::sort(begin, end);
    for (const int j : absl::MakeSpan(begin, std::unique(begin, end)))
      rows[kept++] = j;
  }
  starts[size] = kept;
  Eigen::PermutationMatrix<Eigen::Dynamic, Eigen::Dynamic, int> permutation;
  Eigen::internal::minimum_degree_ordering(pattern, permutation);
  std::copy_n(permutation.indices().data(), size, order);
}

absl::Status CsrOrdering(KernelContext& context, const Attributes& /*attrs*/,
                         DType dtype) {
  TROUPE_ASSIGN_OR_RETURN(const CsrMatrix a, ReadSquareCsr(context, dtype));
  // The routine counts in int, and its work space is on the heap.
  const int64_t work_space = 3 * a.values.size() + 12 * (a.height() + 1);
  TROUPE_ASSIGN_OR_RETURN(const Tensor claim, IndexVector(context, 1));
  if (!std::in_range<int>(work_space) ||
      !Allocator::Charge(claim, 8 * work_space))
    return ResourceExhausted("there is no room to order a matrix of ", a.shape);
  TROUPE_ASSIGN_OR_RETURN(Tensor * orders,
                          context.AllocateOutput(0, ShapeOfOrders(a)));
  for (int64_t row = 0; row < a.all_rows(); row += a.height()) {
    TROUPE_RETURN_IF_ERROR(context.stop().Check());
    OrderByMinimumDegree(a, row, orders->data<int32_t>() + row);
  }
  return absl::OkStatus();
}

}  // namespace

void AddCsrCholeskyKernels(KernelRegistry& kernels) {
  kernels.Add("SparseMatrixOrderingAMD", CsrKernel(CsrOrdering));
  kernels.Add("SparseMatrixSparseCholesky", CsrKernel(CsrCholesky));
}

}  // namespace troupe
