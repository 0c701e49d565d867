// The activations that a matrix product or a convolution can apply itself.
#ifndef TROUPE_RUNTIME_KERNELS_PRODUCT_ACTIVATION_H_
#define TROUPE_RUNTIME_KERNELS_PRODUCT_ACTIVATION_H_

#include <cstdint>
#include <limits>

#include "runtime/kernels/vector/isa.h"

namespace troupe {

enum class Activation : uint8_t {
  kNone,
  kRelu,
  kRelu6,
  kSigmoid,
  kTanh,
  kSwish,        // x * sigmoid(x)
  kGelu,         // x * (1 + erf(x / sqrt(2))) / 2
  kGeluTanh,     // The usual approximation of that by tanh.
  kHardSigmoid,  // relu6(x + 3) / 6
  kHardSwish,    // x times that.
};

// If this is not zero, the activation only clamps to between zero and it.
constexpr float CeilingOf(Activation activation) {
  if (activation == Activation::kRelu)
    return std::numeric_limits<float>::infinity();
  return activation == Activation::kRelu6 ? 6 : 0;
}

template <Isa>
void Activate(Activation activation, float* values, int64_t count);
template <Isa>
void ActivateRows(Activation activation, float* values, int64_t rows,
                  int64_t columns, int64_t stride);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_PRODUCT_ACTIVATION_H_
