#include "runtime/io/protos/field_coding.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <bit>

#include "runtime/core/status.h"
#include "runtime/device/string_memory.h"

namespace troupe {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormatLite;

constexpr int kEndOfGroup = 4;  // As a type on the wire.

bool TypeCanHold(DType dtype, const FieldDescriptor& field) {
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return dtype == DType::kInt32 || dtype == DType::kInt64;
    case FieldDescriptor::CPPTYPE_INT64:
      return dtype == DType::kInt64;
    case FieldDescriptor::CPPTYPE_UINT32:
      return dtype == DType::kUint32 || dtype == DType::kUint64;
    case FieldDescriptor::CPPTYPE_UINT64:
      return dtype == DType::kUint64;
    case FieldDescriptor::CPPTYPE_FLOAT:
      return dtype == DType::kFloat || dtype == DType::kDouble;
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return dtype == DType::kDouble;
    case FieldDescriptor::CPPTYPE_BOOL:
      return dtype == DType::kBool;
    case FieldDescriptor::CPPTYPE_ENUM:
      return dtype == DType::kInt32;
    default:
      return dtype == DType::kString;
  }
}

// A 32-bit integer's bits, extended as its sign demands.
uint64_t ExtendedBits(uint64_t bits, const FieldDescriptor& field) {
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
    case FieldDescriptor::CPPTYPE_ENUM:
      return static_cast<int32_t>(bits);
    case FieldDescriptor::CPPTYPE_UINT32:
      return static_cast<uint32_t>(bits);
    default:
      return bits;
  }
}

bool IsZigZag(const FieldDescriptor& field) {
  return field.type() == FieldDescriptor::TYPE_SINT32 ||
         field.type() == FieldDescriptor::TYPE_SINT64;
}

void StoreBits(uint64_t bits, Tensor& tensor, int64_t at) {
  if (tensor.dtype() == DType::kBool) {
    tensor.data<bool>()[at] = bits != 0;
  } else if (ElementSize(tensor.dtype()) == sizeof(uint32_t)) {
    tensor.data<uint32_t>()[at] = static_cast<uint32_t>(bits);
  } else {
    tensor.data<uint64_t>()[at] = bits;
  }
}

void StoreFloat(float value, Tensor& tensor, int64_t at) {
  if (tensor.dtype() == DType::kFloat) {
    tensor.data<float>()[at] = value;
  } else {
    tensor.data<double>()[at] = value;
  }
}

uint64_t DefaultBits(const FieldDescriptor& field) {
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return field.default_value_int32();
    case FieldDescriptor::CPPTYPE_INT64:
      return field.default_value_int64();
    case FieldDescriptor::CPPTYPE_UINT32:
      return field.default_value_uint32();
    case FieldDescriptor::CPPTYPE_UINT64:
      return field.default_value_uint64();
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return std::bit_cast<uint64_t>(field.default_value_double());
    case FieldDescriptor::CPPTYPE_BOOL:
      return field.default_value_bool() ? 1 : 0;
    default:
      return field.default_value_enum()->number();
  }
}

void AppendWireVarint(uint64_t value, std::string& bytes) {
  uint8_t varint[10];
  bytes.append(varint,
               google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(
                   value, varint));
}

void AppendWireTag(int number, int type, std::string& bytes) {
  AppendWireVarint(static_cast<uint64_t>(number) << 3 | type, bytes);
}

}  // namespace

FieldCoding::FieldCoding(const FieldDescriptor& field, DType dtype)
    : field_(&field),
      dtype_(dtype),
      wire_type_(static_cast<WireType>(WireFormatLite::WireTypeForFieldType(
          static_cast<WireFormatLite::FieldType>(field.type())))) {}

absl::StatusOr<FieldCoding> FieldCoding::For(const FieldDescriptor& field,
                                             DType dtype) {
  if (TypeCanHold(dtype, field)) return FieldCoding(field, dtype);
  return InvalidArgument("the field '", field.name(), "' is a ",
                         field.type_name(), ", which does not go with ", dtype);
}

absl::Status FieldCoding::ForEachValue(const WireField& found,
                                       WireVisitor visit) const {
  if (found.type == wire_type_) return visit(found);
  if (found.type != WireType::kDelimited || !is_repeated())
    return absl::OkStatus();
  return ForEachPackedNumber(found, wire_type_, visit);
}

absl::Status FieldCoding::Store(const WireField& value, Tensor& tensor,
                                int64_t at) const {
  if (dtype_ == DType::kString) return SetString(tensor, at, {value.bytes});
  uint64_t bits = value.bits;
  if (field_->type() == FieldDescriptor::TYPE_FLOAT) {
    StoreFloat(std::bit_cast<float>(static_cast<uint32_t>(bits)), tensor, at);
    return absl::OkStatus();
  }
  if (field_->type() == FieldDescriptor::TYPE_SINT32)
    bits = static_cast<uint32_t>(bits);
  if (IsZigZag(*field_)) bits = WireFormatLite::ZigZagDecode64(bits);
  StoreBits(ExtendedBits(bits, *field_), tensor, at);
  return absl::OkStatus();
}

absl::Status FieldCoding::StoreDefault(Tensor& tensor, int64_t at) const {
  if (field_->cpp_type() == FieldDescriptor::CPPTYPE_STRING)
    return SetString(tensor, at, {field_->default_value_string()});
  if (field_->type() == FieldDescriptor::TYPE_FLOAT) {
    StoreFloat(field_->default_value_float(), tensor, at);
  } else if (dtype_ != DType::kString) {
    StoreBits(DefaultBits(*field_), tensor, at);
  }
  return absl::OkStatus();
}

void FieldCoding::Append(const Tensor& tensor, int64_t first, int64_t count,
                         std::string& message) const {
  if (count == 0) return;
  const bool is_packed = field_->is_packed();
  std::string packed;
  for (int64_t at = first; at < first + count; ++at) {
    if (!is_packed)
      AppendWireTag(number(), static_cast<int>(wire_type_), message);
    AppendValue(tensor, at, is_packed ? packed : message);
  }
  if (!is_packed) return;
  AppendWireTag(number(), static_cast<int>(WireType::kDelimited), message);
  AppendWireVarint(packed.size(), message);
  message += packed;
}

void FieldCoding::AppendValue(const Tensor& tensor, int64_t at,
                              std::string& bytes) const {
  if (dtype_ == DType::kString) {
    const std::string& text = tensor.data<std::string>()[at];
    if (wire_type_ != WireType::kGroup) AppendWireVarint(text.size(), bytes);
    bytes += text;
    if (wire_type_ == WireType::kGroup)
      AppendWireTag(number(), kEndOfGroup, bytes);
    return;
  }
  const size_t size = ElementSize(dtype_);
  uint64_t bits = size == 1   ? tensor.data<uint8_t>()[at]
                  : size == 4 ? tensor.data<uint32_t>()[at]
                              : tensor.data<uint64_t>()[at];
  if (dtype_ == DType::kDouble && field_->type() == FieldDescriptor::TYPE_FLOAT)
    bits = std::bit_cast<uint32_t>(
        static_cast<float>(std::bit_cast<double>(bits)));
  bits = ExtendedBits(bits, *field_);
  if (IsZigZag(*field_))
    bits = WireFormatLite::ZigZagEncode64(static_cast<int64_t>(bits));
  if (wire_type_ == WireType::kVarint) return AppendWireVarint(bits, bytes);
  bytes.append(reinterpret_cast<const char*>(&bits),
               wire_type_ == WireType::kFixed32 ? 4 : 8);
}

}  // namespace troupe
