#include "client/c/graph.h"

#include <algorithm>

#include "client/c/attributes.h"
#include "runtime/graph/codec/attr_proto.h"
#include "runtime/graph/codec/export.h"
#include "runtime/graph/tensor_name.h"
#include "runtime/graph/traversal.h"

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

absl::StatusOr<std::vector<troupe::Output>> TF_Graph::FromC(
    absl::Span<const TF_Output> outputs) const {
  std::vector<troupe::Output> found;
  for (const TF_Output& output : outputs) {
    TROUPE_ASSIGN_OR_RETURN(found.emplace_back(), FromC(output));
  }
  return found;
}

void TF_Graph::Publish() {
  const int first_id = troupe::c::Count(operations);
  for (int id = first_id; id < graph.size(); ++id)
    operations.push_back({this, graph.node(id)});
  for (int id = first_id; id < graph.size(); ++id) Link(&operations[id]);
  ++version;
}

void TF_Graph::Link(TF_Operation* oper) {
  constexpr int kControl = TF_Operation::Edge::kControl;
  int index = 0;
  for (const troupe::Output& input : oper->node->inputs)
    OperationOf(input.node)->edges.push_back({input.index, {oper, index++}});
  for (const troupe::Node* source : oper->node->control_inputs)
    OperationOf(source)->edges.push_back({kControl, {oper, kControl}});
}

void TF_Graph::Unlink(TF_Operation* oper) {
  troupe::ForEachSource(*oper->node, [&](const troupe::Node* source) {
    mutex.AssertHeld();
    std::erase_if(OperationOf(source)->edges,
                  [&](const TF_Operation::Edge& edge) {
                    return edge.consumer.oper == oper;
                  });
  });
}

namespace troupe::c {
namespace {

TF_DataType TypeAt(const std::vector<PortType>& types, int index) {
  constexpr int kReferenceOffset = 100;
  const PortType type =
      index >= 0 && index < Count(types) ? types[index] : PortType();
  return static_cast<TF_DataType>(static_cast<int>(type.dtype) +
                                  (type.is_ref ? kReferenceOffset : 0));
}

std::vector<TF_Input> ConsumersOf(TF_Output output) {
  const LockGuard lock(output.oper->owner->mutex);
  std::vector<TF_Input> consumers;
  for (const TF_Operation::Edge& edge : output.oper->edges) {
    if (edge.output == output.index) consumers.push_back(edge.consumer);
  }
  return consumers;
}

int ListLength(const TF_Operation& oper, std::vector<ArgSchema> OpSchema::*side,
               const char* argument, TF_Status* status) {
  const LockGuard lock(oper.owner->mutex);
  const Node& node = *oper.node;
  if (node.schema != nullptr)
    return ValueOr(ArgumentLength(node.schema->*side, argument, node.attrs),
                   status, -1);
  Report(Unimplemented(node.Describe(), " has an op that Troupe does not know"),
         status);
  return -1;
}

}  // namespace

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
  const LockGuard lock(graph->mutex);
  const Node* node = graph->graph.Find(name);
  return node != nullptr ? graph->OperationOf(node) : nullptr;
}

TF_Operation* TF_GraphNextOperation(TF_Graph* graph, size_t* position) {
  const LockGuard lock(graph->mutex);
  return *position < graph->operations.size()
             ? &graph->operations[(*position)++]
             : nullptr;
}

void TF_GraphToGraphDef(TF_Graph* graph, TF_Buffer* graph_def,
                        TF_Status* status) {
  const LockGuard lock(graph->mutex);
  Report(Serialize(ExportGraphDef(graph->graph), graph_def), status);
}

void TF_GraphVersions(TF_Graph* /*graph*/, TF_Buffer* version_def,
                      TF_Status* status) {
  pb::VersionDef versions;
  versions.set_producer(kGraphVersion);
  Report(Serialize(versions, version_def), status);
}

void TF_OperationToNodeDef(TF_Operation* oper, TF_Buffer* node_def,
                           TF_Status* status) {
  const LockGuard lock(oper->owner->mutex);
  pb::NodeDef def;
  EncodeNode(*oper->node, def);
  Report(Serialize(def, node_def), status);
}

const char* TF_OperationName(TF_Operation* oper) {
  return oper->node->name.c_str();
}

const char* TF_OperationOpType(TF_Operation* oper) {
  return oper->node->op.c_str();
}

const char* TF_OperationDevice(TF_Operation* oper) {
  return oper->node->device.c_str();
}

int TF_OperationNumOutputs(TF_Operation* oper) {
  return Count(oper->node->output_types);
}

TF_DataType TF_OperationOutputType(TF_Output output) {
  return TypeAt(output.oper->node->output_types, output.index);
}

int TF_OperationNumInputs(TF_Operation* oper) {
  return Count(oper->node->inputs);
}

TF_DataType TF_OperationInputType(TF_Input input) {
  return TypeAt(input.oper->node->input_types, input.index);
}

int TF_OperationOutputListLength(TF_Operation* oper, const char* argument,
                                 TF_Status* status) {
  return ListLength(*oper, &OpSchema::outputs, argument, status);
}

int TF_OperationInputListLength(TF_Operation* oper, const char* argument,
                                TF_Status* status) {
  return ListLength(*oper, &OpSchema::inputs, argument, status);
}

TF_Output TF_OperationInput(TF_Input input) {
  const LockGuard lock(input.oper->owner->mutex);
  const std::vector<Output>& inputs = input.oper->node->inputs;
  if (input.index < 0 || input.index >= Count(inputs)) return {nullptr, -1};
  return input.oper->owner->ToC(inputs[input.index]);
}

void TF_OperationAllInputs(TF_Operation* oper, TF_Output* inputs,
                           int capacity) {
  for (int i = 0; i < std::min(capacity, TF_OperationNumInputs(oper)); ++i)
    inputs[i] = TF_OperationInput({oper, i});
}

int TF_OperationOutputNumConsumers(TF_Output output) {
  return Count(ConsumersOf(output));
}

int TF_OperationOutputConsumers(TF_Output output, TF_Input* consumers,
                                int capacity) {
  return CopyOut(ConsumersOf(output), consumers, capacity);
}

int TF_OperationNumControlInputs(TF_Operation* oper) {
  return TF_OperationGetControlInputs(oper, nullptr, 0);
}

int TF_OperationGetControlInputs(TF_Operation* oper,
                                 TF_Operation** control_inputs, int capacity) {
  const LockGuard lock(oper->owner->mutex);
  std::vector<TF_Operation*> sources;
  for (const Node* source : oper->node->control_inputs)
    sources.push_back(oper->owner->OperationOf(source));
  return CopyOut(sources, control_inputs, capacity);
}

int TF_OperationNumControlOutputs(TF_Operation* oper) {
  return TF_OperationGetControlOutputs(oper, nullptr, 0);
}

int TF_OperationGetControlOutputs(TF_Operation* oper,
                                  TF_Operation** control_outputs,
                                  int capacity) {
  std::vector<TF_Operation*> waiters;
  for (const TF_Input& consumer :
       ConsumersOf({oper, TF_Operation::Edge::kControl}))
    waiters.push_back(consumer.oper);
  return CopyOut(waiters, control_outputs, capacity);
}

}  // extern "C"
}  // namespace troupe::c
