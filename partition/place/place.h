#ifndef TROUPE_PARTITION_PLACE_PLACE_H_
#define TROUPE_PARTITION_PLACE_PLACE_H_

#include "partition/place/device_name.h"
#include "runtime/graph/graph.h"

#include <algorithm>

namespace troupe {

// Whether such an edge carries state that cannot leave its device.
inline bool CarriesHandle(const PortType& type) {
  return type.is_ref || type.dtype == DType::kResource;
}

// Whether it carries plain elements: no handle, and no list or optional.
inline bool IsTensorValue(const PortType& type) {
  return !CarriesHandle(type) && type.dtype != DType::kVariant;
}

inline bool HasOnlyValues(const Node& node) {
  return std::ranges::all_of(node.input_types, IsTensorValue) &&
         std::ranges::all_of(node.output_types, IsTensorValue);
}

// Gives each node from `first_id` on a device's full name. Earlier nodes have
// theirs, and keep them.
//
// Nodes share a device if `_class` groups them or a reference or resource edge
// joins them; a variable's request then outranks those of its users. With
// `allow_soft_placement`, a request that cannot be met loses its device type
// and index, never its job or task.
absl::Status PlaceNodes(Graph& graph, int first_id, const DeviceSet& devices,
                        bool allow_soft_placement);

}  // namespace troupe

#endif  // TROUPE_PARTITION_PLACE_PLACE_H_
