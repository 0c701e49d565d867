#ifndef TROUPE_RUNTIME_STABLEHLO_TENSOR_TYPE_H_
#define TROUPE_RUNTIME_STABLEHLO_TENSOR_TYPE_H_

#include <cstdint>
#include <string>

#include "runtime/core/tensor.h"

namespace troupe {

// StableHLO's name of the type. It is empty for those that groups of ops leave
// to the host.
absl::string_view ElementText(DType dtype);

inline bool IsUnsigned(DType dtype) {
  return IsInteger(dtype) && ElementText(dtype)[0] == 'u';
}

// All that a compiled module knows of a tensor.
struct TensorType {
  static TensorType Of(const Tensor& tensor) {
    return {tensor.dtype(), tensor.shape()};
  }

  bool operator==(const TensorType&) const = default;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const { return NumElements(shape); }
  int64_t bytes() const {
    return size() * static_cast<int64_t>(ElementSize(dtype));
  }

  std::string Text() const;  // As in "tensor<2x3xf32>".

  DType dtype = DType::kInvalid;
  Shape shape;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_STABLEHLO_TENSOR_TYPE_H_
