// Changing the operations that are in a graph.
#include <utility>

#include "absl/functional/function_ref.h"
#include "client/c/attributes.h"
#include "client/c/graph.h"

namespace troupe::c {
namespace {

// Lets `change` work on a copy of the node, and takes over its attributes,
// edges and device if it still has the same ports.
absl::Status Edit(TF_Graph& graph, TF_Operation* oper,
                  absl::FunctionRef<absl::Status(Node&)> change) {
  const LockGuard lock(graph.mutex);
  TROUPE_ASSIGN_OR_RETURN(Node * node, graph.NodeOf(oper));
  // An edit may close a cycle, past which no update could get.
  graph.UpdatedShapes();
  Node edited = *node;
  TROUPE_RETURN_IF_ERROR(change(edited));
  if (const OpSchema* schema = node->schema) {
    TROUPE_RETURN_IF_ERROR(
        Annotate(schema->CompleteAttributes(edited.attrs), node->Describe()));
    if (PortTypes(schema->inputs, edited.attrs) != node->input_types ||
        PortTypes(schema->outputs, edited.attrs) != node->output_types)
      return InvalidArgument("the types of ", node->Describe(),
                             " cannot change; add another operation");
  }
  TROUPE_RETURN_IF_ERROR(CheckInputs(edited));
  graph.Unlink(oper);
  node->attrs = std::move(edited.attrs);
  node->inputs = std::move(edited.inputs);
  node->control_inputs = std::move(edited.control_inputs);
  if (node->device != edited.device) node->device = std::move(edited.device);
  graph.Link(oper);
  return absl::OkStatus();
}

}  // namespace

extern "C" {

void TF_UpdateEdge(TF_Graph* graph, TF_Output source, TF_Input input,
                   TF_Status* status) {
  const auto change = [&](Node& node) -> absl::Status {
    graph->mutex.AssertHeld();
    TROUPE_ASSIGN_OR_RETURN(const Output output, graph->FromC(source));
    if (input.index < 0 || input.index >= Count(node.inputs))
      return OutOfRange(node.Describe(), " has no input ", input.index);
    const PartialShape& old_shape =
        graph->shapes.ShapeOf(std::exchange(node.inputs[input.index], output));
    const PartialShape& new_shape = graph->shapes.ShapeOf(output);
    if (old_shape.Merge(new_shape)) return absl::OkStatus();
    return InvalidArgument("input ", input.index, " of ", node.Describe(),
                           " has shape ", old_shape, ", but '", output.name(),
                           "' has ", new_shape);
  };
  Report(Edit(*graph, input.oper, change), status);
}

void TF_AddOperationControlInput(TF_Graph* graph, TF_Operation* oper,
                                 TF_Operation* input) {
  Edit(*graph, oper, [&](Node& node) -> absl::Status {
    TROUPE_ASSIGN_OR_RETURN(Node * source, graph->NodeOf(input));
    node.AddControlInput(source);
    return absl::OkStatus();
  }).IgnoreError();
}

void TF_RemoveAllControlInputs(TF_Graph* graph, TF_Operation* oper) {
  Edit(*graph, oper, [](Node& node) {
    node.control_inputs.clear();
    return absl::OkStatus();
  }).IgnoreError();
}

void TF_SetRequestedDevice(TF_Graph* graph, TF_Operation* oper,
                           const char* device) {
  Edit(*graph, oper, [&](Node& node) {
    node.device = device;
    return absl::OkStatus();
  }).IgnoreError();
}

void TF_SetAttr(TF_Graph* graph, TF_Operation* oper, const char* name,
                TF_Buffer* attr_value, TF_Status* status) {
  const auto change = [&](Node& node) -> absl::Status {
    TROUPE_ASSIGN_OR_RETURN(
        AttrValue value,
        ParseAttr(Bytes(attr_value->data, attr_value->length)));
    node.attrs.Set(name, std::move(value));
    return absl::OkStatus();
  };
  Report(Edit(*graph, oper, change), status);
}

void TF_ClearAttr(TF_Graph* graph, TF_Operation* oper, const char* name,
                  TF_Status* status) {
  const auto change = [&](Node& node) {
    node.attrs.Erase(name);
    return absl::OkStatus();
  };
  Report(Edit(*graph, oper, change), status);
}

}  // extern "C"
}  // namespace troupe::c
