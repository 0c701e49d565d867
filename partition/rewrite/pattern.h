#ifndef TROUPE_PARTITION_REWRITE_PATTERN_H_
#define TROUPE_PARTITION_REWRITE_PATTERN_H_

#include "runtime/graph/graph.h"

namespace troupe {

// Whether `node` is the root of an idiom of several ops, for a rewrite that
// holds for just that idiom. `pattern` is a literal: an op's name or "_" for
// any, and then, in brackets, the patterns of the sources of its first inputs.
//
//   Matches(node, "Mean(SquaredDifference(_, StopGradient(Mean)))")
//
// scripts/check_op_names.py checks the names, and refuses a pattern of one op:
// what a pass needs to know of a single node is a trait.
bool Matches(const Node& node, absl::string_view pattern);

}  // namespace troupe

#endif  // TROUPE_PARTITION_REWRITE_PATTERN_H_
