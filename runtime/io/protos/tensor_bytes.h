// Tensors as serialized TensorProto messages, for callers that see no protobuf.
#ifndef TROUPE_RUNTIME_IO_PROTOS_TENSOR_BYTES_H_
#define TROUPE_RUNTIME_IO_PROTOS_TENSOR_BYTES_H_

#include <cstdint>

#include "absl/strings/string_view.h"
#include "runtime/core/tensor.h"
#include "runtime/device/allocator.h"

namespace troupe {

// Where a message has the elements of a string tensor. TensorFlow's ops differ.
enum class StringForm { kList, kContent };

// Sets element `index` of `strings` to the message.
absl::Status SerializeTensor(const Tensor& tensor, StringForm form,
                             Tensor& strings, int64_t index);

// Damage, or another type than `dtype`, is INVALID_ARGUMENT. A tensor that
// would not fit in the allocator is refused before it is made.
absl::StatusOr<Tensor> ParseTensor(absl::string_view bytes, DType dtype,
                                   Allocator& allocator);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_PROTOS_TENSOR_BYTES_H_
