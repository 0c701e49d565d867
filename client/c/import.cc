#include "runtime/graph/import.h"

#include "client/c/graph.h"

struct TF_ImportGraphDefOptions {};

namespace troupe::c {
extern "C" {

TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions() {
  return new TF_ImportGraphDefOptions;
}

void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions* options) {
  delete options;
}

void TF_GraphImportGraphDef(TF_Graph* graph, const TF_Buffer* graph_def,
                            const TF_ImportGraphDefOptions*,
                            TF_Status* status) {
  pb::GraphDef def;
  if (!Report(Parse(graph_def, "GraphDef", def), status)) return;
  const std::lock_guard lock(graph->mutex);
  if (Report(ExtendGraph(def, graph->graph), status)) graph->Publish();
}

}  // extern "C"
}  // namespace troupe::c
