// Convolution in its most general form: any rank, any order of axes, dilated
// inputs, and groups of features or of the batch.
#ifndef TROUPE_RUNTIME_KERNELS_XLA_GENERAL_CONVOLUTION_H_
#define TROUPE_RUNTIME_KERNELS_XLA_GENERAL_CONVOLUTION_H_

#include "runtime/kernels/xla/arrays.h"

namespace troupe::xla {

struct GeneralConvolution {
  // Each tensor has `rank` axes, at least two. They start in the orders below.
  explicit GeneralConvolution(int rank);

  // The operands have one type, which MatrixStacks takes.
  absl::StatusOr<Tensor> Of(const KernelContext& context, const Tensor& input,
                            const Tensor& filter) const;

  // Where the batch, the spatial axes and the features are.
  Shape input_axes;
  Shape output_axes;
  // Where the spatial axes, the input features and the output features are.
  Shape filter_axes;
  // Along the input's axes in the order above. The filter gives its sizes.
  Sliding sliding;
  int64_t feature_groups = 1;
  int64_t batch_groups = 1;
};

}  // namespace troupe::xla

#endif  // TROUPE_RUNTIME_KERNELS_XLA_GENERAL_CONVOLUTION_H_
