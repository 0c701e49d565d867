#ifndef TROUPE_RUNTIME_KERNELS_CONVOLUTION_ONEDNN_CONVOLUTION_H_
#define TROUPE_RUNTIME_KERNELS_CONVOLUTION_ONEDNN_CONVOLUTION_H_

#include <memory>

#include "runtime/kernels/convolution/convolution.h"

namespace troupe {

// Whether oneDNN's implementation of this name, such as "x64:gemm:jit", is
// slower than ConvolveByPatches. Those are its reference code, and the one that
// unfolds the image for a plain matrix product. Its fast ones have many names,
// and gain more with each new processor.
bool IsSlowImplementation(absl::string_view name);

// One node's float convolutions on oneDNN. It keeps the primitives for the last
// few shapes. It belongs to one kernel object, so one thread at a time calls
// it.
class OneDnnConvolver {
 public:
  OneDnnConvolver();
  ~OneDnnConvolver();

  // False, with nothing written, if oneDNN has no fast code for this case.
  absl::StatusOr<bool> TryRun(const KernelContext& context,
                              const Convolution& convolution,
                              const ConvolutionTensors& tensors,
                              const Epilogue& epilogue);

 private:
  struct Cache;

  std::unique_ptr<Cache> cache_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_CONVOLUTION_ONEDNN_CONVOLUTION_H_
