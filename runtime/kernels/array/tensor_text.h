// Tensors as text, in the forms that TensorFlow prints them.
#ifndef TROUPE_RUNTIME_KERNELS_ARRAY_TENSOR_TEXT_H_
#define TROUPE_RUNTIME_KERNELS_ARRAY_TENSOR_TEXT_H_

#include <cstdint>
#include <string>

#include "runtime/core/tensor.h"

namespace troupe {

// The first `limit` elements (all, if it is negative) with spaces between them,
// and "..." if there are more.
std::string FlatText(const Tensor& tensor, int64_t limit);

// Nested brackets, as NumPy prints them, with `edge` items (all, if it is
// negative) from each end of every axis. Strings are quoted.
std::string NestedText(const Tensor& tensor, int64_t edge);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_ARRAY_TENSOR_TEXT_H_
