// Types, shapes and tensors to and from their protobuf forms.
#ifndef TROUPE_RUNTIME_GRAPH_CODEC_TENSOR_PROTO_H_
#define TROUPE_RUNTIME_GRAPH_CODEC_TENSOR_PROTO_H_

#include "proto/tensor.pb.h"
#include "runtime/core/status.h"
#include "runtime/core/tensor.h"

namespace troupe {

// A reference type decodes as the type that it refers to.
DType DecodeType(int number);
inline pb::DataType EncodeType(DType dtype) {
  return static_cast<pb::DataType>(dtype);
}

absl::StatusOr<PartialShape> DecodeShape(const pb::TensorShapeProto& proto);
void EncodeShape(const PartialShape& shape, pb::TensorShapeProto& proto);

// A few bytes can describe a tensor of any size, by a value that repeats. What
// they stand for gets the limit that protobuf puts on what is written out.
inline constexpr int64_t kMaxRepeatedBytes = int64_t{1} << 31;

// About how much memory the tensor needs beyond its raw content, up to twice
// the limit.
int64_t RepeatedBytes(const pb::TensorProto& proto);

// Resources and variants have no such form: they are UNIMPLEMENTED.
absl::StatusOr<Tensor> DecodeTensor(const pb::TensorProto& proto);
absl::Status EncodeTensor(const Tensor& tensor, pb::TensorProto& proto);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_CODEC_TENSOR_PROTO_H_
