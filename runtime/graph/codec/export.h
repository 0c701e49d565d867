#ifndef TROUPE_RUNTIME_GRAPH_CODEC_EXPORT_H_
#define TROUPE_RUNTIME_GRAPH_CODEC_EXPORT_H_

#include "proto/graph.pb.h"
#include "runtime/graph/graph.h"

namespace troupe {

// The graph version of TensorFlow 2.19, whose meanings a Graph has.
inline constexpr int kGraphVersion = 2129;

// The nodes from `first_id` on, without the functions.
pb::GraphDef ExportNodes(const Graph& graph, int first_id = 0);

// The nodes from `first_id` on, and every function.
pb::GraphDef ExportGraphDef(const Graph& graph, int first_id = 0);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_CODEC_EXPORT_H_
