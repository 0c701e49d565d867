#ifndef TROUPE_RUNTIME_GRAPH_IMPORT_H_
#define TROUPE_RUNTIME_GRAPH_IMPORT_H_

#include "proto/graph.pb.h"
#include "runtime/graph/graph.h"

namespace troupe {

// Adds the nodes and functions of `def`, whose inputs may name nodes that are
// already in the graph. A failure leaves the graph as it was.
absl::Status ExtendGraph(const pb::GraphDef& def, Graph& graph);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_IMPORT_H_
