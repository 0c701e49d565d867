#include "runtime/graph/import.h"

#include <utility>

#include "runtime/graph/attr_proto.h"
#include "runtime/graph/tensor_name.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

// Up to this graph version, a placeholder's empty shape meant "unknown".
constexpr int kLastVersionWithoutScalarPlaceholders = 21;

absl::Status AddNode(const pb::NodeDef& def, int version, Graph& graph) {
  TROUPE_ASSIGN_OR_RETURN(NodeSpec spec, DecodeNode(def));
  if (version <= kLastVersionWithoutScalarPlaceholders &&
      spec.op == "Placeholder" && spec.attrs.Shape("shape").rank() == 0) {
    spec.attrs.Erase("shape");
  }
  return graph.AddUnconnectedNode(std::move(spec)).status();
}

absl::Status Connect(const pb::NodeDef& def, Node& node, const Graph& graph) {
  for (const std::string& input : def.input()) {
    const TensorName name = TensorName::Parse(input);
    Node* source = graph.Find(name.node);
    if (source == nullptr)
      return InvalidArgument(node.Describe(), " has the input '", input,
                             "', but there is no such node");
    if (name.index == TensorName::kControl) {
      node.control_inputs.push_back(source);
    } else {
      const absl::StatusOr<Output> output = OutputOf(source, name.index);
      if (!output.ok()) return Annotate(output.status(), node.Describe());
      node.inputs.push_back(*output);
    }
  }
  return CheckInputs(node);
}

absl::Status AddAll(const pb::GraphDef& def, Graph& graph) {
  const int first_id = graph.size();
  for (const pb::FunctionDef& function : def.library().function())
    TROUPE_RETURN_IF_ERROR(graph.functions().Add(function));
  for (const pb::NodeDef& node : def.node())
    TROUPE_RETURN_IF_ERROR(AddNode(node, def.versions().producer(), graph));
  for (int i = 0; i < def.node_size(); ++i)
    TROUPE_RETURN_IF_ERROR(
        Connect(def.node(i), *graph.node(first_id + i), graph));
  return TopologicalOrder(graph, first_id).status();
}

}  // namespace

absl::Status ExtendGraph(const pb::GraphDef& def, Graph& graph) {
  std::vector<bool> keep(graph.size(), true);
  FunctionLibrary functions = graph.functions();
  absl::Status status = AddAll(def, graph);
  if (!status.ok()) {
    keep.resize(graph.size(), false);
    graph.Retain(keep);
    graph.functions() = std::move(functions);
  }
  return status;
}

}  // namespace troupe
