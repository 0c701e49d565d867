#include "runtime/io/protos/wire_fields.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <climits>

#include "runtime/core/status.h"

namespace troupe {
namespace {

using google::protobuf::io::CodedInputStream;

bool ReadWireNumber(CodedInputStream& input, WireField& field) {
  if (field.type == WireType::kVarint) return input.ReadVarint64(&field.bits);
  if (field.type == WireType::kFixed64)
    return input.ReadLittleEndian64(&field.bits);
  uint32_t narrow = 0;
  if (field.type != WireType::kFixed32 || !input.ReadLittleEndian32(&narrow))
    return false;
  field.bits = narrow;
  return true;
}

bool ReadWireField(absl::string_view message, CodedInputStream& input,
                   WireField& field) {
  int begin = input.CurrentPosition();
  const uint32_t tag = input.ReadTag();
  field.number = static_cast<int>(tag >> 3);
  field.type = static_cast<WireType>(tag & 7);
  if (field.number == 0) return false;
  if (field.type == WireType::kDelimited) {
    int size = 0;
    if (!input.ReadVarintSizeAsInt(&size)) return false;
    begin = input.CurrentPosition();
    if (!input.Skip(size)) return false;
  } else if (field.type != WireType::kGroup) {
    return ReadWireNumber(input, field);
  } else if (!google::protobuf::internal::WireFormatLite::SkipField(&input,
                                                                    tag)) {
    return false;
  }
  field.bytes = message.substr(begin, input.CurrentPosition() - begin);
  return true;
}

}  // namespace

absl::Status ForEachWireField(absl::string_view message, WireVisitor visit) {
  if (message.size() > INT_MAX)
    return DataLoss("a protobuf message cannot be longer than 2 GiB");
  CodedInputStream input(reinterpret_cast<const uint8_t*>(message.data()),
                         static_cast<int>(message.size()));
  for (int at = 0; at < std::ssize(message); at = input.CurrentPosition()) {
    WireField field;
    if (!ReadWireField(message, input, field))
      return DataLoss("the field at byte ", at, " is damaged or cut short");
    TROUPE_RETURN_IF_ERROR(visit(field));
  }
  return absl::OkStatus();
}

absl::Status ForEachPackedNumber(const WireField& packed, WireType type,
                                 WireVisitor visit) {
  CodedInputStream input(reinterpret_cast<const uint8_t*>(packed.bytes.data()),
                         static_cast<int>(packed.bytes.size()));
  WireField field = {packed.number, type};
  while (input.CurrentPosition() < std::ssize(packed.bytes)) {
    if (!ReadWireNumber(input, field))
      return DataLoss("the packed field ", packed.number, " is damaged");
    TROUPE_RETURN_IF_ERROR(visit(field));
  }
  return absl::OkStatus();
}

}  // namespace troupe
