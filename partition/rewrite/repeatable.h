#ifndef TROUPE_PARTITION_REWRITE_REPEATABLE_H_
#define TROUPE_PARTITION_REWRITE_REPEATABLE_H_

#include "partition/rewrite/nested_functions.h"

namespace troupe {

// Whether a run changes nothing that outlasts it, such as a variable, a random
// stream or a file, so that one which fails half way may be made again.
bool IsRepeatable(const Graph& graph, const NestedFunctions& functions);

}  // namespace troupe

#endif  // TROUPE_PARTITION_REWRITE_REPEATABLE_H_
