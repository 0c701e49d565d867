#ifndef TROUPE_RUNTIME_GRAPH_CODEC_AXIS_LISTS_H_
#define TROUPE_RUNTIME_GRAPH_CODEC_AXIS_LISTS_H_

#include <array>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "runtime/core/shape.h"

namespace troupe {

// A `dimension_numbers` attribute. It is a serialized message in which each
// field is an axis or a list of axes.
class AxisLists {
 public:
  // A field past `last_field`, which is at most 12, is UNIMPLEMENTED.
  static absl::StatusOr<AxisLists> Parse(absl::string_view bytes,
                                         int last_field);

  // Each axis is in [0, kMaxRank].
  const Shape& List(int field) const { return fields_[field]; }
  int64_t Axis(int field) const {
    return fields_[field].empty() ? 0 : fields_[field].back();
  }

 private:
  std::array<Shape, 13> fields_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_CODEC_AXIS_LISTS_H_
