// A sparse matrix, or a batch of them, in compressed rows. Ops pass it as a
// scalar variant, whose layout is its shape, its rows' starts and its columns.
#ifndef TROUPE_RUNTIME_KERNELS_NUMERICS_CSR_MATRIX_H_
#define TROUPE_RUNTIME_KERNELS_NUMERICS_CSR_MATRIX_H_

#include <cstdint>

#include "runtime/device/kernel_registry.h"

namespace troupe {

// The rows of a batch are numbered through all of its matrices. Within a row,
// columns may come in any order.
struct CsrMatrix {
  // The one in a variant, checked.
  static absl::StatusOr<CsrMatrix> Of(const Variant* variant);
  // The one in an input, checked. Unless `dtype` is kInvalid, its values must
  // have that type.
  static absl::StatusOr<CsrMatrix> Read(const KernelContext& context, int input,
                                        DType dtype);

  // Has no entries yet. Set each row's number of them at starts[row + 1], and
  // then call MakeRoom.
  static absl::StatusOr<CsrMatrix> Empty(const KernelContext& context,
                                         const Shape& shape, DType dtype);
  absl::Status MakeRoom(const KernelContext& context);

  // The entries' rows and columns are vectors of int64, and in range.
  static absl::StatusOr<CsrMatrix> FromEntries(const KernelContext& context,
                                               const Shape& shape,
                                               const Tensor& rows,
                                               const Tensor& columns,
                                               const Tensor& values);

  absl::StatusOr<CsrMatrix> As(const KernelContext& context, DType dtype) const;
  absl::StatusOr<CsrMatrix> Transposed(const KernelContext& context,
                                       bool conjugate) const;

  // Both convert the values to `dtype`. The second sets output 0.
  absl::StatusOr<VariantPtr> ToVariant(const KernelContext& context,
                                       DType dtype) const;
  absl::Status Write(KernelContext& context, DType dtype) const;

  int64_t batch() const { return shape.size() == 3 ? shape[0] : 1; }
  int64_t height() const { return shape[shape.size() - 2]; }
  int64_t width() const { return shape.back(); }
  int64_t all_rows() const { return starts.size() - 1; }

  // A row's entries are those from its start to the next row's.
  int64_t start(int64_t row) const { return starts.data<int64_t>()[row]; }
  int64_t column(int64_t entry) const { return columns.data<int64_t>()[entry]; }

  Shape shape;
  Tensor starts;
  Tensor columns;
  Tensor values;
};

// A kernel of this family. `dtype` is its attribute T or `type`, checked, or
// kInvalid if it has neither.
using CsrFunction = absl::Status (*)(KernelContext& context,
                                     const Attributes& attrs, DType dtype);
KernelFactory CsrKernel(CsrFunction function, bool takes_complex = true);

// What AddN, ZerosLike and Conj do with these variants.
absl::StatusOr<VariantPtr> SumOfCsrMatrices(const KernelContext& context,
                                            const Variant& a, const Variant& b);
absl::StatusOr<VariantPtr> ZerosOfCsrMatrix(const KernelContext& context,
                                            const Variant& model);
absl::Status ConjugateCsrMatrix(KernelContext& context);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_NUMERICS_CSR_MATRIX_H_
