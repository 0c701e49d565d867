// The activations on a register of floats, for the files named *_loops.cc.
#ifndef TROUPE_RUNTIME_KERNELS_PRODUCT_ACTIVATION_MATH_H_
#define TROUPE_RUNTIME_KERNELS_PRODUCT_ACTIVATION_MATH_H_

#include "runtime/kernels/vector/simd_math.h"

namespace troupe::simd {
inline namespace TROUPE_ISA_NAMESPACE {

// The standard normal distribution function, within 2e-7. That is as exact as
// (1 + erf) / 2 in floats, and half the work. It is a half plus x
// P(x^2)/Q(x^2), by a minimax fit up to where it rounds to 1.
inline Floats NormalBelow(Floats x) {
  constexpr float kLimit = 5.4F;
  constexpr float kP[] = {6.76245281e-6F, 3.73086834e-4F, 5.90622146e-3F,
                          0.0548985228F, 0.398941725F};
  constexpr float kQ[] = {5.63371657e-7F, 1.33875452e-4F, 3.04655568e-3F,
                          0.040532425F,   0.304267794F,   1};
  const Floats square = x * x;
  const Floats near = 0.5F + x * Horner(kP, square) / Horner(kQ, square);
  return x < -kLimit ? Floats{} : x > kLimit ? Splat(1) : near;
}

inline Floats Gelu(Floats x) { return x * NormalBelow(x); }

// (1 + tanh(y)) / 2 = sigmoid(2y)
inline Floats GeluTanh(Floats x) {
  constexpr float kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x / (1 + QuickExp(x * (1 + 0.044715F * x * x), -kSlope));
}

inline Floats Swish(Floats x) { return x / (1 + QuickExp(x, -1)); }
inline Floats HardSigmoid(Floats x) { return Clamp(x + 3, 0, 6) * (1.0F / 6); }
inline Floats HardSwish(Floats x) { return x * HardSigmoid(x); }

}  // namespace TROUPE_ISA_NAMESPACE
}  // namespace troupe::simd

#endif  // TROUPE_RUNTIME_KERNELS_PRODUCT_ACTIVATION_MATH_H_
