#ifndef TROUPE_PARTITION_PLACE_PLACE_H_
#define TROUPE_PARTITION_PLACE_PLACE_H_

#include <algorithm>
#include <functional>
#include <vector>

#include "partition/place/device_name.h"
#include "runtime/graph/graph.h"

namespace troupe {

// Whether such an edge carries state that cannot leave its device.
inline bool CarriesHandle(const PortType& type) {
  return type.is_ref || type.dtype == DType::kResource;
}

// Whether it carries plain elements: no handle, and no list or optional.
inline bool IsTensorValue(const PortType& type) {
  return !CarriesHandle(type) && type.dtype != DType::kVariant;
}

// Whether its outputs are its first input, on the same device or in a loop or a
// branch.
inline bool PassesOnUnchanged(const Node& node) {
  return node.IsIdentity() || node.role == NodeRole::kSwitch ||
         (node.role == NodeRole::kEnter && node.attrs.Bool("is_constant"));
}

inline bool HasOnlyValues(const Node& node) {
  return std::ranges::all_of(node.input_types, IsTensorValue) &&
         std::ranges::all_of(node.output_types, IsTensorValue);
}

// What any placement must respect, by node id.
struct PlacementRules {
  static constexpr int kOpen = -1;

  std::vector<int> group;   // The id of one of the nodes that share its device.
  std::vector<int> device;  // Its index if the node has one or asks for one.
};

// Gives a device's index for each node, or no list to leave it to PlaceNodes.
using DeviceChooser =
    std::function<absl::StatusOr<std::vector<int>>(const PlacementRules&)>;

// Gives each node from `first_id` on a device's full name. Earlier nodes have
// theirs, and keep them.
//
// Nodes share a device if `_class` groups them or a reference or resource edge
// joins them; a variable's request then outranks those of its users. With
// `allow_soft_placement`, a request that cannot be met loses its device type
// and index, never its job or task. What is left open goes where `choose` says,
// or else to the first device. On an accelerator, the nodes that ask for a CPU
// are marked, as on_host.h says.
absl::Status PlaceNodes(Graph& graph, int first_id, const DeviceSet& devices,
                        bool allow_soft_placement,
                        const DeviceChooser& choose = nullptr);

}  // namespace troupe

#endif  // TROUPE_PARTITION_PLACE_PLACE_H_
