#include "client/c/graph.h"

#include "runtime/graph/tensor_name.h"

absl::StatusOr<troupe::Node*> TF_Graph::NodeOf(const TF_Operation* oper) const {
  if (oper == nullptr)
    return troupe::InvalidArgument(
        "an operation is null; perhaps TF_GraphOperationByName did not find "
        "it");
  if (oper->owner != this)
    return troupe::InvalidArgument(oper->node->Describe(),
                                   " belongs to another graph");
  return oper->node;
}

absl::StatusOr<troupe::Output> TF_Graph::FromC(TF_Output output) const {
  TROUPE_ASSIGN_OR_RETURN(troupe::Node * node, NodeOf(output.oper));
  absl::StatusOr<troupe::Output> found = troupe::OutputOf(node, output.index);
  if (!found.ok()) return troupe::OutOfRange(found.status().message());
  return found;
}

void TF_Graph::Publish() {
  const int first_id = static_cast<int>(operations.size());
  for (int id = first_id; id < graph.size(); ++id)
    operations.push_back({this, graph.node(id)});
  for (int id = first_id; id < graph.size(); ++id) {
    TF_Operation* oper = &operations[id];
    int index = 0;
    for (const troupe::Output& input : oper->node->inputs)
      OperationOf(input.node)->edges.push_back({input.index, {oper, index++}});
    for (const troupe::Node* source : oper->node->control_inputs)
      OperationOf(source)->edges.push_back(
          {TF_Operation::Edge::kControl, {oper, TF_Operation::Edge::kControl}});
  }
  ++version;
}

namespace troupe::c {

Output OutputNamed(const Graph& graph, absl::string_view name) {
  const TensorName parsed = TensorName::Parse(name);
  return {graph.Find(parsed.node), parsed.index};
}

extern "C" {

TF_Graph* TF_NewGraph() { return new TF_Graph; }

void TF_DeleteGraph(TF_Graph* graph) {
  if (graph != nullptr && --graph->holders == 0) delete graph;
}

TF_Operation* TF_GraphOperationByName(TF_Graph* graph, const char* name) {
  const std::lock_guard lock(graph->mutex);
  const Node* node = graph->graph.Find(name);
  return node != nullptr ? graph->OperationOf(node) : nullptr;
}

}  // extern "C"
}  // namespace troupe::c
