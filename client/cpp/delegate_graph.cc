#include "client/cpp/delegate_graph.h"

#include <algorithm>
#include <utility>

#include "partition/rewrite/calls.h"
#include "runtime/graph/codec/attr_proto.h"
#include "runtime/graph/codec/tensor_proto.h"

namespace troupe {
namespace {

using Tensors = absl::flat_hash_map<int, Output>;

absl::StatusOr<std::vector<Output>> FindAll(const Tensors& known,
                                            const std::vector<int>& wanted) {
  std::vector<Output> found;
  for (const int tensor : wanted) {
    const auto entry = known.find(tensor);
    if (entry == known.end())
      return InvalidArgument(
          "tensor ", tensor,
          " is neither an input nor made by an earlier node");
    found.push_back(entry->second);
  }
  return found;
}

bool MayHaveEffects(const Graph& graph, const Node& node) {
  return node.schema->is_stateful || CalledFunction(graph, node) ||
         std::any_of(node.input_types.begin(), node.input_types.end(),
                     [](const PortType& type) { return type.is_ref; });
}

absl::Status AddHostNode(const HostNode& host, const std::string& scope,
                         Tensors& tensors, TranslatedGraph& result) {
  Graph& graph = result.graph;
  TROUPE_ASSIGN_OR_RETURN(std::vector<Output> inputs,
                          FindAll(tensors, host.inputs));
  TROUPE_ASSIGN_OR_RETURN(
      Node * node,
      graph.AddNode({graph.UniqueName(absl::StrCat(scope, "node_", host.index)),
                     host.op, std::move(inputs), host.attrs}));
  if (node->schema == nullptr)
    return NotFound("there is no op or function of that name");
  TROUPE_RETURN_IF_ERROR(CheckOutputCount(host, node->output_types.size()));
  for (int i = 0; i < std::ssize(host.outputs); ++i)
    tensors[host.outputs[i]] = {node, i};
  if (MayHaveEffects(graph, *node)) {
    if (!result.effects.empty()) node->AddControlInput(result.effects.back());
    result.effects.push_back(node);
  }
  return absl::OkStatus();
}

// As a function's nodes name it: "argument" or "node:output:0".
std::string NameInFunction(const TranslatedGraph& body, Output tensor) {
  if (tensor.node->id < std::ssize(body.inputs)) return tensor.node->name;
  const ArgSchema* arg = tensor.node->schema->outputs.data();
  for (; tensor.index >= arg->Length(tensor.node->attrs); ++arg)
    tensor.index -= arg->Length(tensor.node->attrs);
  return absl::StrCat(tensor.node->name, ":", arg->name, ":", tensor.index);
}

}  // namespace

std::string DescribeNode(const HostNode& node) {
  return absl::StrCat("host node ", node.index, " (", node.op, ")");
}

absl::Status CheckOutputCount(const HostNode& node, size_t count) {
  if (node.outputs.size() == count) return absl::OkStatus();
  return InvalidArgument("it has ", count, " outputs, but the host lists ",
                         node.outputs.size());
}

absl::StatusOr<TranslatedGraph> Translate(const HostGraph& host,
                                          const std::string& scope,
                                          Graph base) {
  TranslatedGraph result = {std::move(base)};
  Tensors tensors;
  for (const HostGraph::Input& input : host.inputs) {
    if (tensors.contains(input.tensor))
      return InvalidArgument("tensor ", input.tensor, " is an input twice");
    NodeSpec spec = {absl::StrCat(scope, "input_", result.inputs.size()),
                     "Placeholder"};
    spec.attrs.Set("dtype", AttrValue::Type(input.dtype));
    TROUPE_ASSIGN_OR_RETURN(Node * node, result.graph.AddNode(std::move(spec)));
    result.inputs.push_back(tensors[input.tensor] = {node, 0});
  }
  for (const HostNode& node : host.nodes)
    TROUPE_RETURN_IF_ERROR(Annotate(AddHostNode(node, scope, tensors, result),
                                    DescribeNode(node)));
  TROUPE_ASSIGN_OR_RETURN(result.outputs, FindAll(tensors, host.outputs));
  return result;
}

pb::FunctionDef ToFunction(const TranslatedGraph& body,
                           const std::string& name) {
  pb::FunctionDef function;
  pb::OpDef& signature = *function.mutable_signature();
  signature.set_name(name);
  signature.set_is_stateful(!body.effects.empty());
  for (const Output& input : body.inputs) {
    pb::OpDef::ArgDef& arg = *signature.add_input_arg();
    arg.set_name(input.node->name);
    arg.set_type(EncodeType(input.type().dtype));
  }
  for (const Output& output : body.outputs) {
    pb::OpDef::ArgDef& arg = *signature.add_output_arg();
    arg.set_name(absl::StrCat("output_", signature.output_arg_size() - 1));
    arg.set_type(EncodeType(output.type().dtype));
    (*function.mutable_ret())[arg.name()] = NameInFunction(body, output);
  }
  for (int id = static_cast<int>(body.inputs.size()); id < body.graph.size();
       ++id) {
    const Node& node = *body.graph.node(id);
    pb::NodeDef& def = *function.add_node_def();
    EncodeNode(node, def);
    for (int i = 0; i < std::ssize(node.inputs); ++i)
      def.set_input(i, NameInFunction(body, node.inputs[i]));
  }
  if (!body.effects.empty()) {
    signature.add_control_output("effects");
    (*function.mutable_control_ret())["effects"] = body.effects.back()->name;
  }
  return function;
}

}  // namespace troupe
