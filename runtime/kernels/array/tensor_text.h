// Tensors as text, in the forms that TensorFlow prints them.
#ifndef TROUPE_RUNTIME_KERNELS_ARRAY_TENSOR_TEXT_H_
#define TROUPE_RUNTIME_KERNELS_ARRAY_TENSOR_TEXT_H_

#include <cstdint>
#include <string>

#include "runtime/core/tensor.h"

namespace troupe {

// Both add to `text`. They give up and return false when it is longer than
// `max_bytes`.

// The first `limit` elements (all, if it is negative) with spaces between them,
// and "..." if there are more.
bool AppendFlatText(const Tensor& tensor, int64_t limit, int64_t max_bytes,
                    std::string& text);

// Nested brackets, as NumPy prints them, with `edge` items (all, if it is
// negative) from each end of every axis. Strings are quoted.
bool AppendNestedText(const Tensor& tensor, int64_t edge, int64_t max_bytes,
                      std::string& text);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_ARRAY_TENSOR_TEXT_H_
