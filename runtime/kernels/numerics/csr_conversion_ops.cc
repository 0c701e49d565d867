// Making CSR matrices, and taking them apart.
#include <algorithm>

#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/numerics/csr_matrix.h"
#include "runtime/kernels/numerics/numerics_kernels.h"

namespace troupe {
namespace {

// Takes the values from `source`: its elements in order, or if it `is_dense`
// those at the indices.
absl::Status WriteCsrOfIndices(KernelContext& context, const Shape& shape,
                               const Tensor& given, const Tensor& source,
                               bool is_dense) {
  const int64_t rank = std::ssize(shape);
  if (rank != 2 && rank != 3)
    return InvalidArgument("the shape must have 2 or 3 axes, but is ", shape);
  TROUPE_RETURN_IF_ERROR(ExpectRank(given, 2, "indices"));
  const int64_t count = given.dim(0);
  TROUPE_RETURN_IF_ERROR(ExpectShape(given, {count, rank}, "indices"));
  if (!is_dense) TROUPE_RETURN_IF_ERROR(ExpectShape(source, {count}, "values"));
  if (NumElements(shape) < 0)
    return InvalidArgument("the shape ", shape, " is not valid");
  TROUPE_ASSIGN_OR_RETURN(Tensor rows,
                          FlatIndices(context, given, count, shape));
  TROUPE_ASSIGN_OR_RETURN(Tensor columns, IndexVector(context, count));
  TROUPE_ASSIGN_OR_RETURN(Tensor values,
                          context.Allocate(source.dtype(), {count}));
  const RowCopier copy(source, values, 1);
  for (int64_t i = 0; i < count; ++i) {
    int64_t& place = rows.data<int64_t>()[i];
    copy(is_dense ? place : i, i);
    columns.data<int64_t>()[i] = place % shape.back();
    place /= shape.back();
  }
  TROUPE_ASSIGN_OR_RETURN(
      const CsrMatrix matrix,
      CsrMatrix::FromEntries(context, shape, rows, columns, values));
  return matrix.Write(context, source.dtype());
}

absl::Status DenseToCsr(KernelContext& context, const Attributes& /*attrs*/,
                        DType /*dtype*/) {
  return WriteCsrOfIndices(context, context.input(0).shape(), context.input(1),
                           context.input(0), /*is_dense=*/true);
}

absl::Status SparseToCsr(KernelContext& context, const Attributes& /*attrs*/,
                         DType /*dtype*/) {
  TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                          ReadIntVector(context.input(2), "dense_shape"));
  return WriteCsrOfIndices(context, shape, context.input(0), context.input(1),
                           /*is_dense=*/false);
}

absl::Status CsrZeros(KernelContext& context, const Attributes& /*attrs*/,
                      DType dtype) {
  TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                          ReadIntVector(context.input(0), "dense_shape"));
  TROUPE_ASSIGN_OR_RETURN(const CsrMatrix matrix,
                          CsrMatrix::Empty(context, shape, dtype));
  return matrix.Write(context, dtype);
}

absl::Status CsrToDense(KernelContext& context, const Attributes& /*attrs*/,
                        DType dtype) {
  TROUPE_ASSIGN_OR_RETURN(const CsrMatrix matrix,
                          CsrMatrix::Read(context, 0, dtype));
  TROUPE_ASSIGN_OR_RETURN(Tensor * dense,
                          context.AllocateOutput(0, matrix.shape));
  SetZero(*dense);
  const RowCopier copy(matrix.values, *dense, 1);
  for (int64_t row = 0; row < matrix.all_rows(); ++row) {
    for (int64_t i = matrix.start(row); i < matrix.start(row + 1); ++i)
      copy(i, row * matrix.width() + matrix.column(i));
  }
  return absl::OkStatus();
}

absl::Status CsrToSparse(KernelContext& context, const Attributes& /*attrs*/,
                         DType dtype) {
  TROUPE_ASSIGN_OR_RETURN(const CsrMatrix matrix,
                          CsrMatrix::Read(context, 0, dtype));
  const int64_t rank = std::ssize(matrix.shape);
  TROUPE_ASSIGN_OR_RETURN(
      Tensor * indices,
      context.AllocateOutput(0, {matrix.values.size(), rank}));
  int64_t* next = indices->data<int64_t>();
  for (int64_t row = 0; row < matrix.all_rows(); ++row) {
    for (int64_t i = matrix.start(row); i < matrix.start(row + 1); ++i) {
      if (rank == 3) *next++ = row / matrix.height();
      *next++ = row % matrix.height();
      *next++ = matrix.column(i);
    }
  }
  context.SetOutput(1, matrix.values);
  return SetIntVectorOutput(context, 2, matrix.shape);
}

absl::Status CsrComponents(KernelContext& context, const Attributes& /*attrs*/,
                           DType dtype) {
  TROUPE_ASSIGN_OR_RETURN(const CsrMatrix matrix,
                          CsrMatrix::Read(context, 0, dtype));
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "index"));
  const int64_t index = context.input(1).scalar<int32_t>();
  TROUPE_RETURN_IF_ERROR(CheckIndices({index}, matrix.batch(), "index"));
  const int64_t height = matrix.height();
  const int64_t first = matrix.start(index * height);
  const int64_t end = matrix.start((index + 1) * height);
  TROUPE_ASSIGN_OR_RETURN(Tensor starts, IndexVector(context, height + 1));
  for (int64_t row = 0; row <= height; ++row)
    starts.data<int64_t>()[row] = matrix.start(index * height + row) - first;
  context.SetOutput(2, matrix.values.Rows(first, end));
  TROUPE_RETURN_IF_ERROR(
      SetIntVectorOutput(context, 0, starts.flat<int64_t>()));
  return SetConvertedOutput(context, 1, matrix.columns.Rows(first, end));
}

absl::Status CsrEntryCounts(KernelContext& context, const Attributes& /*attrs*/,
                            DType dtype) {
  TROUPE_ASSIGN_OR_RETURN(const CsrMatrix matrix,
                          CsrMatrix::Read(context, 0, dtype));
  TROUPE_ASSIGN_OR_RETURN(Tensor counts, IndexVector(context, matrix.batch()));
  for (int64_t i = 0; i < matrix.batch(); ++i) {
    counts.data<int64_t>()[i] = matrix.start((i + 1) * matrix.height()) -
                                matrix.start(i * matrix.height());
  }
  return SetIntOutput(context, 0,
                      {matrix.shape.data(), matrix.shape.size() - 2},
                      counts.flat<int64_t>());
}

absl::Status CsrTranspose(KernelContext& context, const Attributes& attrs,
                          DType dtype) {
  TROUPE_ASSIGN_OR_RETURN(CsrMatrix matrix, CsrMatrix::Read(context, 0, dtype));
  TROUPE_ASSIGN_OR_RETURN(matrix,
                          matrix.Transposed(context, attrs.Bool("conjugate")));
  return matrix.Write(context, dtype);
}

}  // namespace

void AddCsrConversionKernels(KernelRegistry& kernels) {
  kernels.Add("CSRSparseMatrixComponents", CsrKernel(CsrComponents));
  kernels.Add("CSRSparseMatrixToDense", CsrKernel(CsrToDense));
  kernels.Add("CSRSparseMatrixToSparseTensor", CsrKernel(CsrToSparse));
  kernels.Add("DenseToCSRSparseMatrix", CsrKernel(DenseToCsr));
  kernels.Add("SparseMatrixNNZ", CsrKernel(CsrEntryCounts));
  kernels.Add("SparseMatrixTranspose", CsrKernel(CsrTranspose));
  kernels.Add("SparseMatrixZeros", CsrKernel(CsrZeros));
  kernels.Add("SparseTensorToCSRSparseMatrix", CsrKernel(SparseToCsr));
}

}  // namespace troupe
