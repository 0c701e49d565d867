#include "runtime/kernels/numerics/csr_matrix.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <utility>

#include "runtime/core/variant.h"
#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/complex.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"

namespace troupe {
namespace {

bool IsCsrType(DType dtype) {
  return PartType(dtype) == DType::kFloat || PartType(dtype) == DType::kDouble;
}

// Some ops give sizes and positions as int32.
bool IsCsrShape(const Shape& shape) {
  return (shape.size() == 2 || shape.size() == 3) &&
         std::all_of(shape.begin(), shape.end(), [](int64_t dim) {
           return dim >= 0 && std::in_range<int32_t>(dim);
         });
}

// A variant may have come from another process.
bool IsWellFormed(const CsrMatrix& matrix) {
  if (!IsCsrShape(matrix.shape) || !matrix.values.has_value() ||
      !IsCsrType(matrix.values.dtype()) ||
      matrix.values.shape() != matrix.columns.shape() ||
      matrix.all_rows() != matrix.batch() * matrix.height())
    return false;
  const auto starts = matrix.starts.flat<int64_t>();
  return starts.front() == 0 && starts.back() == matrix.values.size() &&
         std::is_sorted(starts.begin(), starts.end()) &&
         CheckIndices(matrix.columns.flat<int64_t>(), matrix.width(), "").ok();
}

class CsrOp final : public Kernel {
 public:
  CsrOp(KernelSetup& setup, CsrFunction function, bool takes_complex)
      : function_(function),
        attrs_(setup.attrs),
        dtype_(attrs_.Type(attrs_.Find("T") != nullptr ? "T" : "type")) {
    if (dtype_ != DType::kInvalid &&
        (!IsCsrType(dtype_) || (IsComplex(dtype_) && !takes_complex)))
      setup.Fail(UnsupportedType(dtype_));
    for (const char* side : {"a", "b"}) {
      if (attrs_.Bool(absl::StrCat("transpose_", side)) &&
          attrs_.Bool(absl::StrCat("adjoint_", side))) {
        setup.Fail(InvalidArgument("transpose_", side, " and adjoint_", side,
                                   " cannot both be set"));
      }
    }
  }

  absl::Status Compute(KernelContext& context) override {
    return function_(context, attrs_, dtype_);
  }

 private:
  const CsrFunction function_;
  const Attributes attrs_;
  const DType dtype_;
};

}  // namespace

absl::StatusOr<CsrMatrix> CsrMatrix::Of(const Variant* variant) {
  const auto is_index_vector = [](const Tensor& part) {
    return part.dtype() == DType::kInt64 && part.rank() == 1;
  };
  if (variant == nullptr || variant->kind != Variant::Kind::kCsrMatrix ||
      variant->items.size() != 1 || variant->layout.size() != 3 ||
      !std::all_of(variant->layout.begin(), variant->layout.end(),
                   is_index_vector))
    return InvalidArgument("the variant is not a CSR sparse matrix");
  const auto dims = variant->layout[0].flat<int64_t>();
  CsrMatrix matrix = {Shape(dims.begin(), dims.end()), variant->layout[1],
                      variant->layout[2], variant->items[0]};
  if (!IsWellFormed(matrix))
    return InvalidArgument("the CSR sparse matrix is damaged");
  return matrix;
}

absl::StatusOr<CsrMatrix> CsrMatrix::Read(const KernelContext& context,
                                          int input, DType dtype) {
  const Tensor& given = context.input(input);
  TROUPE_RETURN_IF_ERROR(ExpectRank(given, 0, "a CSR sparse matrix's variant"));
  TROUPE_ASSIGN_OR_RETURN(CsrMatrix matrix,
                          Of(given.scalar<VariantPtr>().get()));
  if (dtype != DType::kInvalid && dtype != matrix.values.dtype()) {
    return InvalidArgument("input ", input, " must be a matrix of ", dtype,
                           ", but is one of ", matrix.values.dtype());
  }
  return matrix;
}

absl::StatusOr<CsrMatrix> CsrMatrix::Empty(const KernelContext& context,
                                           const Shape& shape, DType dtype) {
  if (!IsCsrShape(shape)) {
    return InvalidArgument(
        "a CSR sparse matrix has 2 or 3 axes, each below 2^31, but not ",
        shape);
  }
  CsrMatrix matrix = {shape};
  TROUPE_ASSIGN_OR_RETURN(
      matrix.starts,
      IndexVector(context, matrix.batch() * matrix.height() + 1));
  TROUPE_ASSIGN_OR_RETURN(matrix.columns, IndexVector(context, 0));
  TROUPE_ASSIGN_OR_RETURN(matrix.values, context.Allocate(dtype, {0}));
  return matrix;
}

absl::Status CsrMatrix::MakeRoom(const KernelContext& context) {
  const absl::Span<int64_t> counts = starts.flat<int64_t>();
  std::partial_sum(counts.begin(), counts.end(), counts.begin());
  TROUPE_ASSIGN_OR_RETURN(columns, IndexVector(context, counts.back()));
  TROUPE_ASSIGN_OR_RETURN(values,
                          context.Allocate(values.dtype(), {counts.back()}));
  return absl::OkStatus();
}

absl::StatusOr<CsrMatrix> CsrMatrix::FromEntries(const KernelContext& context,
                                                 const Shape& shape,
                                                 const Tensor& rows,
                                                 const Tensor& columns,
                                                 const Tensor& values) {
  TROUPE_ASSIGN_OR_RETURN(CsrMatrix matrix,
                          Empty(context, shape, values.dtype()));
  for (const int64_t row : rows.flat<int64_t>())
    ++matrix.starts.data<int64_t>()[row + 1];
  TROUPE_RETURN_IF_ERROR(matrix.MakeRoom(context));
  TROUPE_ASSIGN_OR_RETURN(Tensor next,
                          context.device().allocator().Copy(matrix.starts));
  const RowCopier copy(values, matrix.values, 1);
  for (int64_t i = 0; i < rows.size(); ++i) {
    const int64_t entry = next.data<int64_t>()[rows.data<int64_t>()[i]]++;
    matrix.columns.data<int64_t>()[entry] = columns.data<int64_t>()[i];
    copy(i, entry);
  }
  return matrix;
}

absl::StatusOr<CsrMatrix> CsrMatrix::As(const KernelContext& context,
                                        DType dtype) const {
  CsrMatrix other = *this;
  TROUPE_ASSIGN_OR_RETURN(other.values, Converted(context, values, dtype));
  return other;
}

absl::StatusOr<CsrMatrix> CsrMatrix::Transposed(const KernelContext& context,
                                                bool conjugate) const {
  TROUPE_ASSIGN_OR_RETURN(Tensor places,
                          context.Allocate(DType::kInt64, {2, values.size()}));
  int64_t* const new_rows = places.data<int64_t>();
  int64_t* const new_columns = new_rows + values.size();
  for (int64_t row = 0; row < all_rows(); ++row) {
    for (int64_t entry = start(row); entry < start(row + 1); ++entry) {
      new_rows[entry] = row / height() * width() + column(entry);
      new_columns[entry] = row % height();
    }
  }
  Shape turned = shape;
  std::swap(turned.back(), turned[turned.size() - 2]);
  TROUPE_ASSIGN_OR_RETURN(const Tensor new_values,
                          conjugate ? Conjugated(context, values) : values);
  return FromEntries(context, turned, places.Rows(0, 1), places.Rows(1, 2),
                     new_values);
}

absl::StatusOr<VariantPtr> CsrMatrix::ToVariant(const KernelContext& context,
                                                DType dtype) const {
  auto variant = std::make_shared<Variant>();
  variant->kind = Variant::Kind::kCsrMatrix;
  TROUPE_ASSIGN_OR_RETURN(Tensor dims, IndexVector(context, std::ssize(shape)));
  std::copy(shape.begin(), shape.end(), dims.data<int64_t>());
  variant->layout = {dims, starts, columns};
  TROUPE_ASSIGN_OR_RETURN(variant->items.emplace_back(),
                          Converted(context, values, dtype));
  return variant;
}

absl::Status CsrMatrix::Write(KernelContext& context, DType dtype) const {
  TROUPE_ASSIGN_OR_RETURN(VariantPtr variant, ToVariant(context, dtype));
  return context.SetScalarOutput(0, std::move(variant));
}

KernelFactory CsrKernel(CsrFunction function, bool takes_complex) {
  return KernelOf<CsrOp>(function, takes_complex);
}

absl::StatusOr<VariantPtr> ZerosOfCsrMatrix(const KernelContext& context,
                                            const Variant& model) {
  TROUPE_ASSIGN_OR_RETURN(CsrMatrix matrix, CsrMatrix::Of(&model));
  const DType dtype = matrix.values.dtype();
  TROUPE_ASSIGN_OR_RETURN(matrix,
                          CsrMatrix::Empty(context, matrix.shape, dtype));
  return matrix.ToVariant(context, dtype);
}

absl::Status ConjugateCsrMatrix(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(CsrMatrix matrix,
                          CsrMatrix::Read(context, 0, DType::kInvalid));
  TROUPE_ASSIGN_OR_RETURN(matrix.values, Conjugated(context, matrix.values));
  return matrix.Write(context, matrix.values.dtype());
}

}  // namespace troupe
