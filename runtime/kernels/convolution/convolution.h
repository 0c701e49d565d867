// The description of one convolution, shared by the code that computes them.
#ifndef TROUPE_RUNTIME_KERNELS_CONVOLUTION_CONVOLUTION_H_
#define TROUPE_RUNTIME_KERNELS_CONVOLUTION_CONVOLUTION_H_

#include "runtime/kernels/convolution/window.h"
#include "runtime/kernels/product/matrix_product.h"

namespace troupe {

// A convolution relates an input, a filter and an output. Each pass computes
// one of the three, or its gradient, from the other two.
enum class ConvolutionPass : uint8_t {
  kForward,
  kInputGradient,
  kFilterGradient
};

// The filter is [taps..., GroupInputs(), output_channels], and each group has a
// run of the input channels and a run of the output channels.
struct Convolution {
  int64_t GroupInputs() const { return windows.channels / groups; }
  int64_t GroupOutputs() const { return output_channels / groups; }
  // The multiplications of a pass that is done in the plain way.
  double Terms() const {
    return static_cast<double>(windows.count()) *
           static_cast<double>(windows.Taps() * GroupInputs()) *
           static_cast<double>(output_channels);
  }

  ConvolutionPass pass = ConvolutionPass::kForward;
  Windows windows;
  int64_t groups = 1;
  int64_t output_channels = 0;
};

// Channels are last, and none is empty. The pass writes to one of them.
struct ConvolutionTensors {
  Tensor& input;
  Tensor& filter;
  Tensor& output;
  // Where to keep other forms of the filter. Null if it changes.
  Derived* of_filter = nullptr;
  // Whether the input channels of the input and the filter are from PairTerms.
  bool hold_pairs = false;
  // For a pointwise forward pass of floats, optionally: a factor for each image
  // and input channel.
  const float* gate = nullptr;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_CONVOLUTION_CONVOLUTION_H_
