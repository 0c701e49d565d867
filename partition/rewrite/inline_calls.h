#ifndef TROUPE_PARTITION_REWRITE_INLINE_CALLS_H_
#define TROUPE_PARTITION_REWRITE_INLINE_CALLS_H_

#include <functional>
#include <string>
#include <vector>

#include "partition/place/device_name.h"
#include "runtime/graph/graph.h"

namespace troupe {

// For each node that was opened up, the tensors that now stand for its outputs.
using CallResults = absl::flat_hash_map<std::string, std::vector<Output>>;

// Says whether an If, Case, While or IdentityN must not stay whole.
using ShouldOpen = std::function<bool(const Node&)>;

// Replaces each call among the nodes from `first_id` on by its function's body,
// whose nodes are named "call/node". If, Case and While are opened up too, into
// Switch and Merge, where they span `devices` or `should_open` says so. Null
// devices keep them all whole.
//
// The node itself stays as a NoOp that waits for the body's side effects, so
// targets and control edges keep their meaning. Data consumers are wired
// straight to the body.
absl::StatusOr<CallResults> InlineCalls(
    Graph& graph, int first_id, const DeviceSet* devices,
    const ShouldOpen& should_open = nullptr);

}  // namespace troupe

#endif  // TROUPE_PARTITION_REWRITE_INLINE_CALLS_H_
