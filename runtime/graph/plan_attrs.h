// The attributes by which passes tell the executor what they have worked out.
#ifndef TROUPE_RUNTIME_GRAPH_PLAN_ATTRS_H_
#define TROUPE_RUNTIME_GRAPH_PLAN_ATTRS_H_

namespace troupe {

// On `_Send` and `_Recv`: the edge's number among those that end at the
// receiver, so that a step never looks at names.
inline constexpr char kEdgeAttr[] = "_edge";

// On `_Send`: the receiving partition's index in the plan, or kClientPeer.
inline constexpr char kPeerAttr[] = "_peer";
inline constexpr int kClientPeer = -1;

// On a pure node whose inputs seldom change: keep its outputs until they do.
inline constexpr char kMemoizeAttr[] = "_memoize";

// The index of an input that seldom changes, and that the kernel may take for a
// constant until it does.
inline constexpr char kStableInputAttr[] = "_stable_input";

// On a stateful random op: the name of its stream, if that is not the node's.
inline constexpr char kStreamAttr[] = "_stream";

// On a later replica's copy of a node that names a queue, a summary writer or a
// mutex: the replica's number.
inline constexpr char kReplicaAttr[] = "_replica";

// On a node that an accelerator must leave to its host: the reason, for users.
inline constexpr char kOnHostAttr[] = "_on_host";

// On a node that reads a job's batches: only groups use them.
inline constexpr char kPrefetchAttr[] = "_prefetch";

// On a `_Recv` from another worker: its tensor is never dead.
inline constexpr char kAlwaysLiveAttr[] = "_always_live";

// On the NextIteration of a loop in which each device counts for itself.
inline constexpr char kSelfPacedAttr[] = "_self_paced";

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_PLAN_ATTRS_H_
