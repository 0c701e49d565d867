#ifndef TROUPE_RUNTIME_KERNELS_NN_STRIDED_STACK_H_
#define TROUPE_RUNTIME_KERNELS_NN_STRIDED_STACK_H_

#include "runtime/device/kernel.h"
#include "runtime/kernels/product/product.h"

namespace troupe {

// A tensor read in place as a stack of matrices, such as an attention's heads.
// The last two axes are those of a matrix, and there are at least two.
struct StridedStack {
  // The axes of `tensor` in the order `axes`, which must be a permutation.
  static StridedStack Of(const Tensor& tensor, absl::Span<const int64_t> axes);

  int64_t rows() const { return sizes[sizes.size() - 2]; }
  int64_t columns() const { return sizes.back(); }
  int64_t row_stride() const { return strides[strides.size() - 2]; }
  absl::Span<const int64_t> batch() const {
    return {sizes.data(), sizes.size() - 2};
  }

  // Where the matrix starts that broadcasts to number `index` of `whole_batch`,
  // which has as many axes as batch().
  int64_t OffsetOf(absl::Span<const int64_t> whole_batch, int64_t index) const;

  // Copies the elements if a product could not read the matrices where they
  // are.
  absl::Status Prepare(const KernelContext& context);
  // For floats, once they are prepared.
  MatrixView<float> Matrix(absl::Span<const int64_t> whole_batch,
                           int64_t index) const {
    return {tensor.data<float>() + OffsetOf(whole_batch, index), row_stride(),
            strides.back()};
  }
  Upcoming Ahead(absl::Span<const int64_t> whole_batch, int64_t index,
                 Upcoming* then = nullptr) const {
    Upcoming all = Upcoming::Of(Matrix(whole_batch, index), rows(), columns());
    all.then = then;
    return all;
  }

  Tensor tensor;
  Shape sizes;
  Shape strides;  // Those of axes of size 1 mean nothing.
};

// One of `count` products that the caller shares out among the threads. It is
// divided further only if they are too few for that.
void MultiplyOneOf(int64_t count, const CpuDevice& device,
                   const Product<float>& product);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_NN_STRIDED_STACK_H_
