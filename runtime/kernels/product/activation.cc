#include "runtime/kernels/product/activation.h"

#include <limits>

#include "runtime/core/status.h"
#include "runtime/kernels/product/simd.h"

namespace troupe {

absl::StatusOr<Activation> ParseActivation(absl::string_view name) {
  if (name == "none") return Activation::kNone;
  if (name == "Relu") return Activation::kRelu;
  if (name == "Relu6") return Activation::kRelu6;
  if (name == "Sigmoid") return Activation::kSigmoid;
  if (name == "Tanh") return Activation::kTanh;
  if (name == "Swish") return Activation::kSwish;
  return Unimplemented("activation '", name, "' is not supported");
}

void Activate(Activation activation, float* values, int64_t count) {
  using simd::Floats;
  const auto apply = [&](auto function) {
    simd::Map(values, values, count, function);
  };
  switch (activation) {
    case Activation::kNone:
      return;
    case Activation::kRelu:
    case Activation::kRelu6: {
      const float high = activation == Activation::kRelu6
                             ? 6
                             : std::numeric_limits<float>::infinity();
      return apply([high](Floats x) { return simd::Clamp(x, 0, high); });
    }
    case Activation::kSigmoid:
      return apply([](Floats x) { return simd::Sigmoid(x); });
    case Activation::kTanh:
      return apply([](Floats x) { return simd::Tanh(x); });
    case Activation::kSwish:
      return apply([](Floats x) { return x * simd::Sigmoid(x); });
  }
}

}  // namespace troupe
