// What replication needs to know of nodes that do more than compute.
#ifndef TROUPE_PARTITION_DISTRIBUTE_SHARD_EFFECTS_H_
#define TROUPE_PARTITION_DISTRIBUTE_SHARD_EFFECTS_H_

#include <optional>

#include "runtime/graph/graph.h"

namespace troupe {

// Whether the node's name has that scope, perhaps with a number after it.
bool IsInScope(const Node& node, absl::string_view scope);

// An Identity in the name scope "troupe_all_reduce", which says that a gradient
// is complete.
bool IsGradientMark(const Node& node);

bool WritesVariable(const Node& node);
bool AppliesGradient(const Node& node);

// Whether the node may change a variable, a table or the like.
bool ChangesResource(const Node& node);

bool IsStatefulRandom(const Node& node);
bool DrawsRandom(const Node& node);  // With or without state.

// The input that a stateless random op draws from.
std::optional<int> SeedInput(const Node& node);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_SHARD_EFFECTS_H_
