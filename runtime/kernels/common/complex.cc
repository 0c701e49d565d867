#include "runtime/kernels/common/complex.h"

#include "runtime/kernels/common/dispatch.h"

namespace troupe {

absl::StatusOr<Tensor> Conjugated(const KernelContext& context,
                                  const Tensor& tensor) {
  if (!IsComplex(tensor.dtype())) return tensor;
  TROUPE_ASSIGN_OR_RETURN(Tensor copy,
                          context.device().allocator().Copy(tensor));
  TROUPE_RETURN_IF_ERROR(
      Dispatch(FloatTypes(), PartType(copy.dtype()), [&]<typename T>() {
        for (std::complex<T>& z : copy.flat<std::complex<T>>())
          z = std::conj(z);
        return absl::OkStatus();
      }));
  return copy;
}

}  // namespace troupe
