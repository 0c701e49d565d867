#ifndef TROUPE_RUNTIME_GRAPH_CODEC_IMPORT_H_
#define TROUPE_RUNTIME_GRAPH_CODEC_IMPORT_H_

#include "absl/functional/function_ref.h"
#include "proto/graph.pb.h"
#include "runtime/graph/codec/import_options.h"
#include "runtime/graph/graph.h"

namespace troupe {

// Adds the nodes and functions of `def`, whose inputs may name nodes that are
// already in the graph. A failure leaves the graph as it was.
absl::Status ExtendGraph(const pb::GraphDef& def, Graph& graph);

// The same, but `def` reaches the nodes of the graph only through `options`.
absl::StatusOr<ImportResults> ImportGraphDef(const pb::GraphDef& def,
                                             const ImportOptions& options,
                                             Graph& graph);

// Calls `grow`, which may only add nodes and functions, and removes them again
// if it fails.
absl::Status GrowOrRollBack(Graph& graph,
                            absl::FunctionRef<absl::Status()> grow);

// Removes the nodes from `first_id` on, which no earlier node may use.
void RemoveNewNodes(Graph& graph, int first_id);

// `name`, with a number after it if a node has that name or lies in that scope.
std::string UnusedScope(const Graph& graph, const std::string& name);

// INVALID_ARGUMENT unless TensorFlow would let a user give a node this name.
absl::Status CheckNodeName(absl::string_view name);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_CODEC_IMPORT_H_
