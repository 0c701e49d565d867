#ifndef TROUPE_RUNTIME_KERNELS_NN_ONEDNN_CONVOLUTION_H_
#define TROUPE_RUNTIME_KERNELS_NN_ONEDNN_CONVOLUTION_H_

#include <memory>

#include "runtime/kernels/nn/convolution.h"

namespace troupe {

// One node's float convolutions on oneDNN. It keeps the primitives for the last
// few shapes, and a constant filter in the layout that they want.
class OneDnnConvolver {
 public:
  explicit OneDnnConvolver(bool filter_is_constant);
  ~OneDnnConvolver();

  // False, with nothing written, if oneDNN has no fast code for this case.
  absl::StatusOr<bool> TryRun(const KernelContext& context,
                              const Convolution& convolution,
                              const ConvolutionTensors& tensors,
                              const Epilogue& epilogue);

 private:
  struct Cache;

  const bool filter_is_constant_;
  std::unique_ptr<Cache> cache_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_NN_ONEDNN_CONVOLUTION_H_
