// Convolutions of floats in which each group has one input channel, or very
// few.
#ifndef TROUPE_RUNTIME_KERNELS_CONVOLUTION_DEPTHWISE_CONVOLUTION_H_
#define TROUPE_RUNTIME_KERNELS_CONVOLUTION_DEPTHWISE_CONVOLUTION_H_

#include "runtime/kernels/convolution/convolution.h"

namespace troupe {

// False also if a product would do better.
bool SuitsDepthwise(const Convolution& convolution);

absl::Status ConvolveDepthwise(const KernelContext& context,
                               const Convolution& convolution,
                               const ConvolutionTensors& tensors,
                               const Epilogue& epilogue);

// A forward pass of floats with one output for each channel, and what surrounds
// it in a mobile network.
struct DepthwiseBlock {
  const Tensor& input;
  // Optional: the filter of a pointwise convolution that comes first. Its
  // result is made a few lines at a time, and stays in the cache.
  const Tensor* expansion = nullptr;
  Derived* of_expansion = nullptr;  // Null if that changes.
  Epilogue after_expansion;         // Without an addend.
  const Tensor& filter;
  Epilogue after_filter;
  Tensor& output;           // Not empty.
  Tensor* means = nullptr;  // Optional: of each image's output, by channel.
};
absl::Status ConvolveBlock(const KernelContext& context,
                           const Convolution& convolution,
                           const DepthwiseBlock& block);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_CONVOLUTION_DEPTHWISE_CONVOLUTION_H_
