// The integers that the cut gives to `_Send` and `_Recv` nodes, so that a step
// never looks at their names.
#ifndef TROUPE_RUNTIME_GRAPH_TRANSFER_ATTRS_H_
#define TROUPE_RUNTIME_GRAPH_TRANSFER_ATTRS_H_

namespace troupe {

// On both: the edge's number among those that end at the receiver.
inline constexpr char kEdgeAttr[] = "_edge";

// On `_Send`: the receiving partition's index in the plan, or kClientPeer.
inline constexpr char kPeerAttr[] = "_peer";
inline constexpr int kClientPeer = -1;

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_TRANSFER_ATTRS_H_
