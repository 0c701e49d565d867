#include "runtime/graph/codec/tensor_proto.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <cstring>

namespace troupe {
namespace {

constexpr int kReferenceOffset = 100;

// `parts` values make one element: two for complex numbers.
template <typename T, typename Values>
absl::Status FillFromList(const Values& values, Tensor& tensor, int parts = 1) {
  const int64_t count = tensor.size() * parts;
  if (values.size() % parts != 0)
    return InvalidArgument("a complex tensor has an odd number of parts");
  if (values.empty()) {
    SetZero(tensor);
    return absl::OkStatus();
  }
  T* elements = tensor.data<T>();
  const int given = static_cast<int>(std::min<int64_t>(values.size(), count));
  for (int i = 0; i < given; ++i) elements[i] = static_cast<T>(values[i]);
  for (int64_t i = given; i < count; ++i) elements[i] = elements[i - parts];
  return absl::OkStatus();
}

absl::Status FillFromLists(const pb::TensorProto& proto, Tensor& tensor) {
  switch (tensor.dtype()) {
    case DType::kFloat:
      return FillFromList<float>(proto.float_val(), tensor);
    case DType::kDouble:
      return FillFromList<double>(proto.double_val(), tensor);
    case DType::kInt64:
      return FillFromList<int64_t>(proto.int64_val(), tensor);
    case DType::kUint32:
      return FillFromList<uint32_t>(proto.uint32_val(), tensor);
    case DType::kUint64:
      return FillFromList<uint64_t>(proto.uint64_val(), tensor);
    case DType::kBool:
      return FillFromList<bool>(proto.bool_val(), tensor);
    case DType::kString:
      return FillFromList<std::string>(proto.string_val(), tensor);
    case DType::kHalf:
    case DType::kBfloat16:
      return FillFromList<uint16_t>(proto.half_val(), tensor);
    case DType::kComplex64:
      return FillFromList<float>(proto.scomplex_val(), tensor, 2);
    case DType::kComplex128:
      return FillFromList<double>(proto.dcomplex_val(), tensor, 2);
    default:
      break;
  }
  if (IsFloat8(tensor.dtype()))
    return FillFromList<uint8_t>(proto.float8_val(), tensor);
  if (IsFourBit(tensor.dtype())) {
    TROUPE_RETURN_IF_ERROR(FillFromList<uint8_t>(proto.int_val(), tensor));
    for (uint8_t& element : tensor.flat<uint8_t>()) element &= 15;
    return absl::OkStatus();
  }
  const size_t size = ElementSize(tensor.dtype());
  if (size == 1) return FillFromList<uint8_t>(proto.int_val(), tensor);
  if (size == 2) return FillFromList<uint16_t>(proto.int_val(), tensor);
  return FillFromList<int32_t>(proto.int_val(), tensor);
}

// Packed strings are all their lengths as varints, then all their bytes.
absl::Status UnpackStrings(const std::string& content, Tensor& tensor) {
  google::protobuf::io::CodedInputStream input(
      reinterpret_cast<const uint8_t*>(content.data()),
      static_cast<int>(content.size()));
  std::vector<int> lengths(tensor.size());
  bool whole = std::all_of(lengths.begin(), lengths.end(), [&](int& length) {
    return input.ReadVarintSizeAsInt(&length);
  });
  for (int64_t i = 0; whole && i < tensor.size(); ++i)
    whole = input.ReadString(&tensor.data<std::string>()[i], lengths[i]);
  return whole ? absl::OkStatus()
               : InvalidArgument("a string tensor's content is cut short");
}

absl::Status FillFromContent(const std::string& content, Tensor& tensor) {
  if (tensor.dtype() == DType::kString) return UnpackStrings(content, tensor);
  if (content.size() != tensor.bytes()) {
    return InvalidArgument("a ", tensor.dtype(), " tensor of shape ",
                           tensor.shape(), " needs ", tensor.bytes(),
                           " bytes but has ", content.size());
  }
  if (tensor.dtype() == DType::kBool) {
    std::transform(content.begin(), content.end(), tensor.data<bool>(),
                   [](char byte) { return byte != 0; });
  } else {
    std::memcpy(tensor.raw(), content.data(), content.size());
  }
  return absl::OkStatus();
}

absl::Status CheckStorable(DType dtype) {
  if (dtype == DType::kResource || dtype == DType::kVariant ||
      ElementSize(dtype) == 0) {
    return Unimplemented("a stored tensor of dtype ", dtype,
                         " is not supported");
  }
  return absl::OkStatus();
}

}  // namespace

DType DecodeType(int number) {
  return static_cast<DType>(
      number > kReferenceOffset ? number - kReferenceOffset : number);
}

absl::StatusOr<PartialShape> DecodeShape(const pb::TensorShapeProto& proto) {
  if (proto.unknown_rank()) return PartialShape();
  if (proto.dim_size() > kMaxRank) {
    return InvalidArgument("a shape has ", proto.dim_size(),
                           " dimensions; the limit is ", kMaxRank);
  }
  Shape dims;
  for (const auto& dim : proto.dim())
    dims.push_back(std::max(dim.size(), PartialShape::kUnknownDim));
  return PartialShape(std::move(dims));
}

void EncodeShape(const PartialShape& shape, pb::TensorShapeProto& proto) {
  proto.set_unknown_rank(!shape.has_rank());
  for (int64_t dim : shape.dims()) proto.add_dim()->set_size(dim);
}

int64_t RepeatedBytes(const pb::TensorProto& proto) {
  const absl::StatusOr<PartialShape> shape = DecodeShape(proto.tensor_shape());
  if (!shape.ok()) return 0;
  const int64_t count = NumElements(shape->dims()) - proto.string_val_size();
  const auto each = static_cast<int64_t>(
      ElementSize(DecodeType(proto.dtype())) +
      (proto.string_val().empty() ? 0 : proto.string_val().rbegin()->size()));
  if (count <= 0 || each == 0) return 0;
  if (count > 2 * kMaxRepeatedBytes / each) return 2 * kMaxRepeatedBytes;
  return std::max<int64_t>(count * each - std::ssize(proto.tensor_content()),
                           0);
}

absl::StatusOr<Tensor> DecodeTensor(const pb::TensorProto& proto) {
  const DType dtype = DecodeType(proto.dtype());
  TROUPE_RETURN_IF_ERROR(CheckStorable(dtype));
  TROUPE_ASSIGN_OR_RETURN(const PartialShape shape,
                          DecodeShape(proto.tensor_shape()));
  if (!shape.IsFullyKnown())
    return InvalidArgument("a stored tensor has the incomplete shape ", shape);
  if (RepeatedBytes(proto) > kMaxRepeatedBytes) {
    return ResourceExhausted(
        "a stored ", dtype, " tensor of shape ", shape,
        " is over the limit of 2 GiB; use Fill or a variable");
  }
  TROUPE_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(dtype, shape.dims()));
  TROUPE_RETURN_IF_ERROR(proto.tensor_content().empty()
                             ? FillFromLists(proto, tensor)
                             : FillFromContent(proto.tensor_content(), tensor));
  return tensor;
}

absl::Status EncodeTensor(const Tensor& tensor, pb::TensorProto& proto) {
  TROUPE_RETURN_IF_ERROR(CheckStorable(tensor.dtype()));
  proto.set_dtype(EncodeType(tensor.dtype()));
  EncodeShape(PartialShape(tensor.shape()), *proto.mutable_tensor_shape());
  if (tensor.dtype() == DType::kString) {
    for (const std::string& text : tensor.flat<std::string>())
      proto.add_string_val(text);
  } else if (tensor.size() > 0) {
    proto.set_tensor_content(tensor.raw(), tensor.bytes());
  }
  return absl::OkStatus();
}

}  // namespace troupe
