#include "client/c/function.h"

#include <algorithm>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "client/c/graph.h"
#include "runtime/graph/codec/attr_proto.h"
#include "runtime/graph/codec/custom_gradient.h"
#include "runtime/graph/codec/import.h"
#include "runtime/graph/codec/tensor_proto.h"

namespace troupe::c {
namespace {

// A function as the caller of TF_GraphToFunctionWithControlOutputs describes
// it.
struct Outline {
  bool takes_all_operations;
  absl::Span<const TF_Operation* const> operations;
  absl::Span<const TF_Output> inputs;
  absl::Span<const TF_Output> outputs;
  const char* const* output_names;
  absl::Span<const TF_Operation* const> control_outputs;
  const char* const* control_output_names;
};

// Lower-case letters, digits and underscores, starting with a letter.
std::string ArgumentName(const std::string& node_name) {
  std::string name;
  for (const char letter : node_name) {
    if (!name.empty() || absl::ascii_isalpha(letter))
      name += absl::ascii_isalnum(letter) ? absl::ascii_tolower(letter) : '_';
  }
  return name.empty() ? "unknown" : name;
}

// Writes part of a graph as a function, while its caller holds the graph's
// mutex.
class FunctionWriter {
 public:
  FunctionWriter(const TF_Graph& graph, const Outline& outline,
                 pb::FunctionDef& definition)
      : graph_(graph),
        outline_(outline),
        definition_(definition),
        signature_(*definition.mutable_signature()) {}

  absl::Status Write() {
    graph_.mutex.AssertHeld();
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Output> inputs,
                            graph_.FromC(outline_.inputs));
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Output> outputs,
                            graph_.FromC(outline_.outputs));
    // The results are named first, since the caller may have chosen their
    // names.
    for (int i = 0; i < Count(outputs); ++i)
      TROUPE_RETURN_IF_ERROR(DeclareResult(outputs[i], i));
    for (const Output& input : inputs)
      TROUPE_RETURN_IF_ERROR(DeclareInput(input));
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> body, Body());
    for (Node* node : body) TROUPE_RETURN_IF_ERROR(NameNode(node));
    for (const Node* node : body) TROUPE_RETURN_IF_ERROR(WriteNode(*node));
    for (int i = 0; i < Count(outputs); ++i) {
      TROUPE_ASSIGN_OR_RETURN(
          (*definition_.mutable_ret())[signature_.output_arg(i).name()],
          TensorName(outputs[i]));
    }
    for (int i = 0; i < Count(outline_.control_outputs); ++i)
      TROUPE_RETURN_IF_ERROR(WriteControlResult(i));
    return absl::OkStatus();
  }

 private:
  std::string TakeName(const std::string& base) {
    std::string name = base;
    for (int number = 0; !taken_.insert(name).second; ++number)
      name = absl::StrCat(base, "_", number);
    return name;
  }

  static absl::Status Declare(Output tensor, const std::string& name,
                              pb::OpDef::ArgDef& arg) {
    if (tensor.type().is_ref)
      return InvalidArgument("'", tensor.name(),
                             "' is a reference variable, which a function can "
                             "neither take nor give");
    arg.set_name(name);
    arg.set_type(EncodeType(tensor.type().dtype));
    return absl::OkStatus();
  }

  absl::Status DeclareResult(Output output, int index) {
    const bool is_chosen = outline_.output_names != nullptr;
    const std::string wanted = is_chosen ? outline_.output_names[index]
                                         : ArgumentName(output.node->name);
    const std::string name = TakeName(wanted);
    if (is_chosen && name != wanted)
      return InvalidArgument("two results are named '", wanted, "'");
    return Declare(output, name, *signature_.add_output_arg());
  }

  absl::Status DeclareInput(Output input) {
    const std::string name = TakeName(ArgumentName(input.node->name));
    if (!tensor_names_.emplace(input, name).second)
      return InvalidArgument("'", input.name(), "' is an input twice");
    input_nodes_[input.node] = name;
    return Declare(input, name, *signature_.add_input_arg());
  }

  absl::StatusOr<std::vector<Node*>> Body() const {
    graph_.mutex.AssertHeld();
    std::vector<Node*> body;
    for (const TF_Operation* oper : outline_.operations) {
      TROUPE_ASSIGN_OR_RETURN(body.emplace_back(), graph_.NodeOf(oper));
    }
    if (!outline_.takes_all_operations) return body;
    for (const auto& node : graph_.graph.nodes()) {
      if (!input_nodes_.contains(node.get())) {
        body.push_back(node.get());
      } else if (node->output_types.size() != 1) {
        return InvalidArgument(node->Describe(),
                               " gives an input and has other outputs, so list "
                               "the function's operations");
      }
    }
    return body;
  }

  absl::Status NameNode(Node* node) {
    if (node->schema == nullptr)
      return Unimplemented(node->Describe(),
                           " has an op that Troupe does not know");
    if (node_names_.contains(node))
      return InvalidArgument(node->Describe(), " is listed twice");
    const std::string& name = node_names_[node] = TakeName(node->name);
    int index = 0;
    for (const ArgSchema& arg : node->schema->outputs) {
      for (int i = 0; i < arg.Length(node->attrs); ++i)
        tensor_names_.emplace(Output{node, index++},
                              absl::StrCat(name, ":", arg.name, ":", i));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> TensorName(Output tensor) const {
    const auto found = tensor_names_.find(tensor);
    if (found != tensor_names_.end()) return found->second;
    return InvalidArgument(
        "'", tensor.name(),
        "' is used, but is neither an input nor in the body");
  }

  absl::StatusOr<std::string> NodeName(const Node* node) const {
    for (const auto* names : {&node_names_, &input_nodes_}) {
      if (const auto found = names->find(node); found != names->end())
        return found->second;
    }
    return InvalidArgument(node->Describe(),
                           " is waited for, but is not in the body");
  }

  absl::Status WriteNode(const Node& node) {
    pb::NodeDef& def = *definition_.add_node_def();
    EncodeNode(node, def);
    def.set_name(node_names_.at(&node));
    def.clear_input();
    for (const Output& input : node.inputs) {
      TROUPE_ASSIGN_OR_RETURN(*def.add_input(), TensorName(input));
    }
    for (const Node* source : node.control_inputs) {
      TROUPE_ASSIGN_OR_RETURN(const std::string name, NodeName(source));
      def.add_input("^" + name);
    }
    if (node.schema->is_stateful) signature_.set_is_stateful(true);
    // Each placeholder makes an attribute of the function.
    for (const AttrSchema& attr : node.schema->attrs) {
      const std::string& placeholder = def.attr().at(attr.name).placeholder();
      if (placeholder.empty() || !placeholders_.insert(placeholder).second)
        continue;
      pb::OpDef::AttrDef& declared = *signature_.add_attr();
      declared.set_name(placeholder);
      declared.set_type(AttrTypeName(attr.kind, attr.is_list));
    }
    return absl::OkStatus();
  }

  absl::Status WriteControlResult(int index) {
    TROUPE_ASSIGN_OR_RETURN(const Node* node,
                            graph_.NodeOf(outline_.control_outputs[index]));
    const std::string name = outline_.control_output_names != nullptr
                                 ? outline_.control_output_names[index]
                                 : node->name;
    if (definition_.control_ret().contains(name))
      return InvalidArgument("two control results are named '", name, "'");
    signature_.add_control_output(name);
    TROUPE_ASSIGN_OR_RETURN((*definition_.mutable_control_ret())[name],
                            NodeName(node));
    return absl::OkStatus();
  }

  const TF_Graph& graph_;
  const Outline& outline_;
  pb::FunctionDef& definition_;
  pb::OpDef& signature_;
  std::set<std::string> taken_;
  std::set<std::string> placeholders_;
  absl::flat_hash_map<Output, std::string> tensor_names_;
  absl::flat_hash_map<const Node*, std::string> node_names_;
  absl::flat_hash_map<const Node*, std::string> input_nodes_;
};

absl::StatusOr<TF_Function*> NewFunction(const TF_Graph& graph,
                                         const Outline& outline,
                                         std::string name, bool append_hash,
                                         const char* description) {
  pb::FunctionDef definition;
  const LockGuard lock(graph.mutex);
  TROUPE_RETURN_IF_ERROR(
      Annotate(FunctionWriter(graph, outline, definition).Write(),
               absl::StrCat("function '", name, "'")));
  if (append_hash) {
    TF_Buffer bytes = {};
    TROUPE_RETURN_IF_ERROR(Serialize(definition, &bytes));
    absl::StrAppend(&name, "_",
                    absl::Hex(std::hash<std::string_view>()(
                        {static_cast<const char*>(bytes.data), bytes.length})));
    bytes.data_deallocator(const_cast<void*>(bytes.data), bytes.length);
  }
  definition.mutable_signature()->set_name(name);
  if (description != nullptr)
    definition.mutable_signature()->set_description(description);
  return new TF_Function{std::move(definition)};
}

absl::Status AddFunction(const TF_Function* function, Graph& graph) {
  if (function == nullptr) return InvalidArgument("the function is null");
  const std::string& name = function->definition.signature().name();
  if (graph.ops().Find(name) != nullptr)
    return InvalidArgument("a function cannot be named '", name,
                           "', since an op is");
  return graph.functions().Add(function->definition);
}

}  // namespace

extern "C" {

TF_Function* TF_GraphToFunction(const TF_Graph* body, const char* name,
                                unsigned char append_hash_to_name,
                                int num_opers, const TF_Operation* const* opers,
                                int num_inputs, const TF_Output* inputs,
                                int num_outputs, const TF_Output* outputs,
                                const char* const* output_names,
                                const TF_FunctionOptions* options,
                                const char* description, TF_Status* status) {
  return TF_GraphToFunctionWithControlOutputs(
      body, name, append_hash_to_name, num_opers, opers, num_inputs, inputs,
      num_outputs, outputs, output_names, 0, nullptr, nullptr, options,
      description, status);
}

TF_Function* TF_GraphToFunctionWithControlOutputs(
    const TF_Graph* body, const char* name, unsigned char append_hash_to_name,
    int num_opers, const TF_Operation* const* opers, int num_inputs,
    const TF_Output* inputs, int num_outputs, const TF_Output* outputs,
    const char* const* output_names, int num_control_outputs,
    const TF_Operation* const* control_outputs,
    const char* const* control_output_names,
    const TF_FunctionOptions* /*options*/, const char* description,
    TF_Status* status) {
  const Outline outline = {num_opers == -1,
                           Array(opers, num_opers),
                           Array(inputs, num_inputs),
                           Array(outputs, num_outputs),
                           output_names,
                           Array(control_outputs, num_control_outputs),
                           control_output_names};
  return ValueOr(
      NewFunction(*body, outline, name, append_hash_to_name != 0, description),
      status);
}

TF_Function* TF_FunctionImportFunctionDef(const void* function_def,
                                          size_t length, TF_Status* status) {
  pb::FunctionDef definition;
  return Report(Parse(Bytes(function_def, length), "FunctionDef", definition),
                status)
             ? new TF_Function{std::move(definition)}
             : nullptr;
}

void TF_FunctionToFunctionDef(TF_Function* function, TF_Buffer* function_def,
                              TF_Status* status) {
  Report(Serialize(function->definition, function_def), status);
}

void TF_DeleteFunction(TF_Function* function) { delete function; }

const char* TF_FunctionName(TF_Function* function) {
  return function->definition.signature().name().c_str();
}

void TF_FunctionSetAttrValueProto(TF_Function* function, const char* name,
                                  const void* value, size_t length,
                                  TF_Status* status) {
  pb::AttrValue proto;
  if (Report(Parse(Bytes(value, length), "AttrValue", proto), status))
    (*function->definition.mutable_attr())[name] = std::move(proto);
}

void TF_FunctionGetAttrValueProto(TF_Function* function, const char* name,
                                  TF_Buffer* value, TF_Status* status) {
  const AttrMapProto& attrs = function->definition.attr();
  Report(attrs.contains(name)
             ? Serialize(attrs.at(name), value)
             : InvalidArgument("function '", TF_FunctionName(function),
                               "' has no attribute '", name, "'"),
         status);
}

void TF_GraphCopyFunction(TF_Graph* graph, const TF_Function* function,
                          const TF_Function* gradient, TF_Status* status) {
  const LockGuard lock(graph->mutex);
  const auto add = [&] {
    graph->mutex.AssertHeld();
    TROUPE_RETURN_IF_ERROR(AddFunction(function, graph->graph));
    if (gradient == nullptr) return absl::OkStatus();
    TROUPE_RETURN_IF_ERROR(AddFunction(gradient, graph->graph));
    return AddWithCustomGradient(function->definition,
                                 gradient->definition.signature().name(),
                                 graph->graph.functions());
  };
  if (Report(GrowOrRollBack(graph->graph, add), status)) graph->Publish();
}

int TF_GraphNumFunctions(TF_Graph* graph) {
  const LockGuard lock(graph->mutex);
  return Count(graph->graph.functions().all());
}

int TF_GraphGetFunctions(TF_Graph* graph, TF_Function** functions, int capacity,
                         TF_Status* status) {
  const LockGuard lock(graph->mutex);
  int count = 0;
  for (const auto& [name, function] : graph->graph.functions().all()) {
    if (count < capacity)
      functions[count++] = new TF_Function{*function->definition};
  }
  Report(absl::OkStatus(), status);
  return count;
}

}  // extern "C"
}  // namespace troupe::c
