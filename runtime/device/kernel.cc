#include "runtime/device/kernel.h"

namespace troupe {

absl::StatusOr<Tensor*> KernelContext::AllocateOutputOver(int input,
                                                          int output) {
  const Tensor& source = this->input(input);
  if (source.dtype() != output_types_[output] || !CanOverwrite(input)) {
    return AllocateOutput(output, source.shape());
  }
  outputs_[output] = source;
  return &outputs_[output];
}

}  // namespace troupe
