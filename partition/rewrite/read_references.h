#ifndef TROUPE_PARTITION_REWRITE_READ_REFERENCES_H_
#define TROUPE_PARTITION_REWRITE_READ_REFERENCES_H_

#include "runtime/graph/graph.h"

namespace troupe {

// Puts a `_ReadRef` before each input that wants the value of a reference
// variable. A reference is read when its consumer starts, so the read runs on
// the variable's device after all of the consumer's other inputs, and is never
// shared between consumers.
absl::Status ReadReferences(Graph& graph);

}  // namespace troupe

#endif  // TROUPE_PARTITION_REWRITE_READ_REFERENCES_H_
