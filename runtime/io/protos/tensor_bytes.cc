#include "runtime/io/protos/tensor_bytes.h"

#include <google/protobuf/io/coded_stream.h>

#include <climits>
#include <string>

#include "runtime/device/string_memory.h"
#include "runtime/graph/codec/tensor_proto.h"

namespace troupe {
namespace {

// All the lengths as varints, and then all the bytes.
void MoveStringsToContent(pb::TensorProto& proto) {
  std::string& content = *proto.mutable_tensor_content();
  for (const std::string& text : proto.string_val()) {
    uint8_t varint[10];
    content.append(
        varint, google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(
                    text.size(), varint));
  }
  for (const std::string& text : proto.string_val()) content += text;
  proto.clear_string_val();
}

}  // namespace

absl::Status SerializeTensor(const Tensor& tensor, StringForm form,
                             Tensor& strings, int64_t index) {
  if (IsPlain(tensor.dtype())) {
    TROUPE_RETURN_IF_ERROR(
        CheckRoomForString(strings, static_cast<int64_t>(tensor.bytes())));
  }
  pb::TensorProto proto;
  TROUPE_RETURN_IF_ERROR(EncodeTensor(tensor, proto));
  if (form == StringForm::kContent) MoveStringsToContent(proto);
  TROUPE_RETURN_IF_ERROR(
      CheckRoomForString(strings, static_cast<int64_t>(proto.ByteSizeLong())));
  return SetString(strings, index, {proto.SerializeAsString()});
}

absl::StatusOr<Tensor> ParseTensor(absl::string_view bytes, DType dtype,
                                   Allocator& allocator) {
  pb::TensorProto proto;
  if (bytes.size() > INT_MAX ||
      !proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
    return InvalidArgument("the string is not a serialized TensorProto");
  if (proto.dtype() != EncodeType(dtype)) {
    return InvalidArgument("the serialized tensor is of type ",
                           static_cast<DType>(proto.dtype()), ", not ", dtype);
  }
  if (const int64_t room = allocator.limit() - allocator.bytes_in_use();
      RepeatedBytes(proto) > room) {
    return ResourceExhausted("out of memory for a serialized tensor of about ",
                             RepeatedBytes(proto), " bytes: only ", room,
                             " are left");
  }
  TROUPE_ASSIGN_OR_RETURN(Tensor tensor, DecodeTensor(proto));
  // The copy counts against the limit.
  return allocator.has_own_limit() ? allocator.Copy(tensor) : tensor;
}

}  // namespace troupe
