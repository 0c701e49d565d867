// Reading a serialized protobuf message without knowing its type.
#ifndef TROUPE_RUNTIME_IO_PROTOS_WIRE_FIELDS_H_
#define TROUPE_RUNTIME_IO_PROTOS_WIRE_FIELDS_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace troupe {

// Numbered as on the wire.
enum class WireType : uint8_t {
  kVarint = 0,
  kFixed64 = 1,
  kDelimited = 2,
  kGroup = 3,
  kFixed32 = 5,
};

struct WireField {
  int number = 0;
  WireType type = WireType::kVarint;
  uint64_t bits = 0;        // Of a number.
  absl::string_view bytes;  // What is delimited, or a group with its two tags.
};

using WireVisitor = absl::FunctionRef<absl::Status(const WireField&)>;

// Visits the fields in their order, until an error. Damage is DATA_LOSS.
absl::Status ForEachWireField(absl::string_view message, WireVisitor visit);

// The same for the numbers, of that type, in a packed field.
absl::Status ForEachPackedNumber(const WireField& packed, WireType type,
                                 WireVisitor visit);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_PROTOS_WIRE_FIELDS_H_
