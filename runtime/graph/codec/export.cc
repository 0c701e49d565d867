#include "runtime/graph/codec/export.h"

#include "runtime/graph/codec/attr_proto.h"

namespace troupe {

pb::GraphDef ExportNodes(const Graph& graph, int first_id) {
  pb::GraphDef def;
  def.mutable_versions()->set_producer(kGraphVersion);
  for (int id = first_id; id < graph.size(); ++id)
    EncodeNode(*graph.node(id), *def.add_node());
  return def;
}

pb::GraphDef ExportGraphDef(const Graph& graph, int first_id) {
  pb::GraphDef def = ExportNodes(graph, first_id);
  for (const auto& [name, function] : graph.functions().all()) {
    *def.mutable_library()->add_function() = *function->definition;
  }
  return def;
}

}  // namespace troupe
