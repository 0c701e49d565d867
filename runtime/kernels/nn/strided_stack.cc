#include "runtime/kernels/nn/strided_stack.h"

#include "runtime/kernels/array/layout.h"
#include "runtime/kernels/product/matrix_product.h"
#include "runtime/kernels/product/tiled_product.h"

namespace troupe {

StridedStack StridedStack::Of(const Tensor& tensor,
                              absl::Span<const int64_t> axes) {
  const Layout dense = DenseLayout(tensor.shape());
  StridedStack stack{tensor};
  for (const int64_t axis : axes) {
    stack.sizes.push_back(tensor.shape()[axis]);
    stack.strides.push_back(dense.strides[axis]);
  }
  return stack;
}

int64_t StridedStack::OffsetOf(absl::Span<const int64_t> whole_batch,
                               int64_t index) const {
  int64_t offset = 0;
  for (size_t axis = whole_batch.size(); axis-- > 0;) {
    if (sizes[axis] != 1) offset += index % whole_batch[axis] * strides[axis];
    index /= whole_batch[axis];
  }
  return offset;
}

absl::Status StridedStack::Prepare(const KernelContext& context) {
  int64_t& down = strides[strides.size() - 2];
  int64_t& across = strides.back();
  if (columns() == 1) across = 1;
  if (rows() == 1) down = across == 1 ? columns() : 1;
  if ((across == 1 && down >= columns()) || (down == 1 && across >= rows()))
    return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(tensor, Restrided(context, tensor, sizes, strides));
  strides = DenseLayout(sizes).strides;
  strides.back() = 1;
  strides[strides.size() - 2] = columns();
  return absl::OkStatus();
}

void MultiplyOneOf(int64_t count, const CpuDevice& device,
                   const Product<float>& product) {
  if (count >= device.threads() && product.rows > 0 && product.columns > 0 &&
      product.depth > 0)
    return MultiplyTiled(product);
  Product<float> shared = product;
  shared.upcoming = nullptr;
  Multiply(device, shared);
}

}  // namespace troupe
