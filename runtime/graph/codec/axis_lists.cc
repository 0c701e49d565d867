#include "runtime/graph/codec/axis_lists.h"

#include <google/protobuf/io/coded_stream.h>

#include "runtime/core/status.h"

namespace troupe {

absl::StatusOr<AxisLists> AxisLists::Parse(absl::string_view bytes,
                                           int last_field) {
  constexpr uint32_t kVarint = 0;
  constexpr uint32_t kPacked = 2;
  const auto size = static_cast<int>(bytes.size());
  google::protobuf::io::CodedInputStream input(
      reinterpret_cast<const uint8_t*>(bytes.data()), size);
  const auto read_axis = [&](Shape& list) {
    uint64_t axis = 0;
    if (!input.ReadVarint64(&axis) || axis > kMaxRank ||
        list.size() >= kMaxRank)
      return false;
    list.push_back(static_cast<int64_t>(axis));
    return true;
  };
  AxisLists lists;
  while (input.CurrentPosition() < size) {
    const uint32_t tag = input.ReadTag();
    const auto field = static_cast<int>(tag >> 3);
    if (field > last_field)
      return Unimplemented("field ", field,
                           " of dimension_numbers is not supported");
    int length = 0;
    bool valid = field > 0;
    if (valid && (tag & 7) == kVarint) {
      valid = read_axis(lists.fields_[field]);
    } else {
      valid = valid && (tag & 7) == kPacked &&
              input.ReadVarintSizeAsInt(&length) &&
              length <= size - input.CurrentPosition();
    }
    const int end = input.CurrentPosition() + (valid ? length : 0);
    while (valid && input.CurrentPosition() < end)
      valid = read_axis(lists.fields_[field]);
    if (!valid || input.CurrentPosition() != end)
      return InvalidArgument("dimension_numbers is not a message of axes");
  }
  return lists;
}

}  // namespace troupe
