#include "runtime/graph/gradients/define_function.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "runtime/graph/codec/attr_proto.h"
#include "runtime/graph/codec/tensor_proto.h"

namespace troupe {
namespace {

bool GivesArgument(const FunctionOutline& outline, Node* node) {
  for (int i = 0; i < std::ssize(node->output_types); ++i) {
    if (outline.arguments.contains({node, i})) return true;
  }
  return false;
}

bool IsWaitedFor(const FunctionOutline& outline, Node* source) {
  return outline.keeps_control_edges && !GivesArgument(outline, source);
}

// As a function's body spells it: "node:output:0".
std::string NameInBody(Output tensor) {
  const Node& node = *tensor.node;
  if (node.schema == nullptr) return absl::StrCat(node.name, ":unknown:0");
  for (const ArgSchema& output : node.schema->outputs) {
    const int length = output.Length(node.attrs);
    if (tensor.index < length)
      return absl::StrCat(node.name, ":", output.name, ":", tensor.index);
    tensor.index -= length;
  }
  return "";
}

// A stem for the arguments' names, with which no node's name starts.
std::string ArgumentStem(const std::vector<const Node*>& nodes) {
  std::string stem = "arg_";
  while (std::ranges::any_of(
      nodes, [&](const Node* node) { return node->name.starts_with(stem); }))
    stem += "x";
  return stem;
}

std::string UnusedFunctionName(const Graph& graph, std::string stem) {
  for (char& letter : stem) letter = absl::ascii_isalnum(letter) ? letter : '_';
  std::string name;
  size_t number = graph.functions().all().size();
  do {
    name = absl::StrCat(stem, "_", number++);
  } while (graph.functions().Find(name) != nullptr);
  return name;
}

}  // namespace

void FunctionOutline::AddArgument(Output tensor) {
  arguments[tensor] = static_cast<int>(types.size());
  types.push_back(tensor.type().dtype);
}

std::vector<const Node*> NodesOf(const FunctionOutline& outline) {
  std::map<int, const Node*> by_id;
  std::vector<const Node*> nodes;
  const auto take = [&](const Node* node) {
    if (by_id.emplace(node->id, node).second) nodes.push_back(node);
  };
  const auto take_tensors = [&](const std::vector<Output>& tensors) {
    for (const Output& tensor : tensors) {
      if (!outline.arguments.contains(tensor)) take(tensor.node);
    }
  };
  const auto take_sources = [&](const std::vector<Node*>& sources) {
    for (Node* source : sources) {
      if (IsWaitedFor(outline, source)) take(source);
    }
  };
  take_tensors(outline.results);
  take_sources(outline.effects);
  for (size_t next = 0; next < nodes.size();) {
    const Node* node = nodes[next++];
    take_tensors(node->inputs);
    take_sources(node->control_inputs);
  }
  nodes.clear();
  for (const auto& [id, node] : by_id) nodes.push_back(node);
  return nodes;
}

FunctionRef DefineFunction(const FunctionOutline& outline,
                           const std::string& stem, GradientBuilder& build) {
  if (!build.status().ok()) return {};
  const std::vector<const Node*> nodes = NodesOf(outline);
  const std::string argument = ArgumentStem(nodes);
  const auto name_of = [&](Output tensor) {
    const auto found = outline.arguments.find(tensor);
    return found != outline.arguments.end()
               ? absl::StrCat(argument, found->second)
               : NameInBody(tensor);
  };
  pb::FunctionDef function;
  pb::OpDef& signature = *function.mutable_signature();
  signature.set_name(UnusedFunctionName(build.graph(), stem));
  for (size_t i = 0; i < outline.types.size(); ++i) {
    pb::OpDef::ArgDef& arg = *signature.add_input_arg();
    arg.set_name(absl::StrCat(argument, i));
    arg.set_type(EncodeType(outline.types[i]));
  }
  for (const Node* node : nodes) {
    pb::NodeDef& def = *function.add_node_def();
    EncodeNode(*node, def);
    def.clear_input();
    for (const Output& input : node->inputs) def.add_input(name_of(input));
    for (Node* source : node->control_inputs) {
      if (IsWaitedFor(outline, source)) def.add_input("^" + source->name);
    }
    if (node->schema == nullptr || node->schema->is_stateful)
      signature.set_is_stateful(true);
  }
  for (size_t i = 0; i < outline.results.size(); ++i) {
    pb::OpDef::ArgDef& arg = *signature.add_output_arg();
    arg.set_name(absl::StrCat(argument, "result_", i));
    arg.set_type(EncodeType(outline.results[i].type().dtype));
    (*function.mutable_ret())[arg.name()] = name_of(outline.results[i]);
  }
  for (Node* effect : outline.effects) {
    if (!IsWaitedFor(outline, effect)) continue;
    const std::string name =
        absl::StrCat("effect_", signature.control_output_size());
    signature.add_control_output(name);
    (*function.mutable_control_ret())[name] = effect->name;
  }
  build.Fail(build.graph().functions().Add(function));
  return {signature.name()};
}

}  // namespace troupe
