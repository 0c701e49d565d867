#ifndef TROUPE_RUNTIME_KERNELS_COMMON_CONVERTED_H_
#define TROUPE_RUNTIME_KERNELS_COMMON_CONVERTED_H_

#include "runtime/device/kernel.h"
#include "runtime/kernels/common/convert.h"

namespace troupe {

// The tensor itself if it has that type, and otherwise a cast of it.
inline absl::StatusOr<Tensor> Converted(const KernelContext& context,
                                        const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  TROUPE_ASSIGN_OR_RETURN(Tensor result,
                          context.Allocate(dtype, tensor.shape()));
  TROUPE_RETURN_IF_ERROR(ConvertElements(tensor, result));
  return result;
}

// Sets an output to `value`, cast to the type that the node declares.
inline absl::Status SetConvertedOutput(KernelContext& context, int index,
                                       const Tensor& value) {
  TROUPE_ASSIGN_OR_RETURN(
      context.output(index),
      Converted(context, value, context.output_type(index)));
  return absl::OkStatus();
}

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_COMMON_CONVERTED_H_
