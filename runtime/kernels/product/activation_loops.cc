#include "runtime/kernels/product/activation.h"

#include "runtime/kernels/product/activation_math.h"

namespace troupe {

template <>
void ActivateRows<kOwnIsa>(Activation activation, float* values, int64_t rows,
                           int64_t columns, int64_t stride) {
  using simd::Floats;
  if (stride == columns) {
    columns *= rows;
    rows = 1;
  }
  const auto apply = [&](auto function) {
    for (int64_t row = 0; row < rows; ++row, values += stride)
      simd::Map(values, values, columns, function);
  };
  switch (activation) {
    case Activation::kNone:
      return;
    case Activation::kRelu:
    case Activation::kRelu6: {
      const float high =
          activation == Activation::kRelu6 ? 6 : __builtin_inff();
      return apply([high](Floats x) { return simd::Clamp(x, 0, high); });
    }
    case Activation::kSigmoid:
      return apply([](Floats x) { return simd::Sigmoid(x); });
    case Activation::kTanh:
      return apply([](Floats x) { return simd::Tanh(x); });
    case Activation::kSwish:
      return apply([](Floats x) { return simd::Swish(x); });
    case Activation::kGelu:
      return apply([](Floats x) { return simd::Gelu(x); });
    case Activation::kGeluTanh:
      return apply([](Floats x) { return simd::GeluTanh(x); });
    case Activation::kHardSigmoid:
      return apply([](Floats x) { return simd::HardSigmoid(x); });
    case Activation::kHardSwish:
      return apply([](Floats x) { return simd::HardSwish(x); });
  }
}

template <>
void Activate<kOwnIsa>(Activation activation, float* values, int64_t count) {
  ActivateRows<kOwnIsa>(activation, values, 1, count, count);
}

}  // namespace troupe
