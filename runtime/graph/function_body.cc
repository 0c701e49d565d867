#include "runtime/graph/function_body.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "proto/graph.pb.h"
#include "runtime/graph/codec/node_bytes.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

absl::Status SubstitutePlaceholders(const Attributes& values,
                                    Attributes& attrs) {
  const Attributes original = attrs;
  for (const auto& [name, value] : original.entries()) {
    if (value.kind == AttrKind::kPlaceholder) {
      const AttrValue* given = values.Find(value.strings[0]);
      if (given == nullptr)
        return InvalidArgument("the call gives no value for attribute '",
                               value.strings[0], "'");
      attrs.Set(name, *given);
    } else if (value.kind == AttrKind::kFunction) {
      AttrValue bound = value;
      for (FunctionRef& function : bound.functions)
        TROUPE_RETURN_IF_ERROR(SubstitutePlaceholders(values, function.attrs));
      attrs.Set(name, std::move(bound));
    }
  }
  return absl::OkStatus();
}

class BodyBuilder {
 public:
  BodyBuilder(const Graph& caller, const Function& function, Attributes attrs)
      : function_(function),
        signature_(function.signature),
        definition_(*function.definition),
        attrs_(std::move(attrs)),
        body_{Graph(caller.ops(), caller.functions())} {}

  absl::StatusOr<FunctionBody> Build() {
    TROUPE_RETURN_IF_ERROR(signature_.CompleteAttributes(attrs_));
    // The body's own nodes come first, so that they keep their names.
    for (int id = 0; id < definition_.node_def_size(); ++id)
      TROUPE_RETURN_IF_ERROR(AddNode(id));
    for (const ArgSchema& arg : signature_.inputs)
      TROUPE_RETURN_IF_ERROR(AddArg(arg));
    for (int id = 0; id < definition_.node_def_size(); ++id) {
      TROUPE_RETURN_IF_ERROR(
          Connect(definition_.node_def(id), *body_.graph.node(id)));
    }
    for (const ArgSchema& result : signature_.outputs)
      TROUPE_RETURN_IF_ERROR(AddResult(result));
    // Sorted, since the order of a protobuf map changes from run to run.
    for (const auto& [result, name] :
         std::map<std::string, std::string>(definition_.control_ret().begin(),
                                            definition_.control_ret().end())) {
      Node* node = body_.graph.Find(name);
      if (node == nullptr)
        return InvalidArgument("control result '", result, "' names no node");
      body_.control_results.push_back(node);
    }
    TROUPE_RETURN_IF_ERROR(TopologicalOrder(body_.graph).status());
    return std::move(body_);
  }

 private:
  absl::Status AddNode(int index) {
    const pb::NodeDef& def = definition_.node_def(index);
    NodeSpec spec = {
        .name = def.name(), .op = def.op(), .device = def.device()};
    TROUPE_ASSIGN_OR_RETURN(spec.attrs, function_.NodeAttributes(index));
    TROUPE_RETURN_IF_ERROR(SubstitutePlaceholders(attrs_, spec.attrs));
    TROUPE_ASSIGN_OR_RETURN(const Node* node,
                            body_.graph.AddUnconnectedNode(std::move(spec)));
    if (node->role == NodeRole::kArg || node->role == NodeRole::kRetval) {
      return InvalidArgument(node->Describe(),
                             " cannot stand in a function's body");
    }
    return meter_.Add(*node);
  }

  absl::Status AddPort(NodeSpec spec, DType dtype, std::vector<Node*>& ports) {
    spec.name = body_.graph.UniqueName(spec.name);
    spec.attrs.Set("T", AttrValue::Type(dtype));
    spec.attrs.Set("index", AttrValue::Int(std::ssize(ports)));
    TROUPE_ASSIGN_OR_RETURN(ports.emplace_back(),
                            body_.graph.AddNode(std::move(spec)));
    return absl::OkStatus();
  }

  absl::Status AddArg(const ArgSchema& arg) {
    std::vector<Output>& tensors = args_by_name_[arg.name];
    for (const PortType& type : PortTypes({arg}, attrs_)) {
      TROUPE_RETURN_IF_ERROR(
          AddPort({.name = arg.name, .op = "_Arg"}, type.dtype, body_.args));
      tensors.push_back({body_.args.back(), 0});
    }
    return absl::OkStatus();
  }

  absl::Status AddResult(const ArgSchema& result) {
    const auto source = definition_.ret().find(result.name);
    if (source == definition_.ret().end())
      return InvalidArgument("result '", result.name, "' has no source");
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Output> tensors,
                            Resolve(source->second));
    const std::vector<PortType> types = PortTypes({result}, attrs_);
    if (tensors.size() != types.size()) {
      return InvalidArgument("result '", result.name, "' needs ", types.size(),
                             " tensors but has ", tensors.size());
    }
    for (size_t i = 0; i < types.size(); ++i) {
      TROUPE_RETURN_IF_ERROR(
          AddPort({result.name + "_RetVal", "_Retval", {tensors[i]}},
                  types[i].dtype, body_.results));
    }
    return absl::OkStatus();
  }

  absl::Status Connect(const pb::NodeDef& def, Node& node) {
    for (const std::string& input : def.input()) {
      if (input.starts_with('^')) {
        Node* source = body_.graph.Find(input.substr(1));
        if (source == nullptr)
          return InvalidArgument(node.Describe(), " waits for '", input,
                                 "', which is no node");
        node.control_inputs.push_back(source);
      } else {
        TROUPE_ASSIGN_OR_RETURN(const std::vector<Output> tensors,
                                Resolve(input));
        node.inputs.insert(node.inputs.end(), tensors.begin(), tensors.end());
      }
    }
    return CheckInputs(node);
  }

  // "argument" and "node:output" name whole lists; ":N" after either picks one.
  absl::StatusOr<std::vector<Output>> Resolve(const std::string& name) {
    std::vector<absl::string_view> parts = absl::StrSplit(name, ':');
    int pick = -1;
    if (parts.size() > 1 && absl::SimpleAtoi(parts.back(), &pick)) {
      parts.pop_back();
    } else {
      pick = -1;
    }
    std::vector<Output> tensors;
    if (const auto arg = args_by_name_.find(parts[0]);
        parts.size() == 1 && arg != args_by_name_.end()) {
      tensors = arg->second;
    } else if (Node* node = body_.graph.Find(parts[0]);
               node != nullptr && parts.size() == 2) {
      // Which output an unknown op means cannot matter: it will never run.
      if (node->schema == nullptr)
        return std::vector<Output>{*OutputOf(node, 0)};
      tensors = OutputsNamed(node, parts[1]);
    } else {
      return InvalidArgument("there is no tensor '", name, "'");
    }
    if (pick >= std::ssize(tensors))
      return InvalidArgument("there is no tensor '", name, "'");
    return pick < 0 ? tensors : std::vector<Output>{tensors[pick]};
  }

  static std::vector<Output> OutputsNamed(Node* node, absl::string_view name) {
    std::vector<Output> tensors;
    int first = 0;
    for (const ArgSchema& output : node->schema->outputs) {
      const int length = output.Length(node->attrs);
      for (int i = 0; output.name == name && i < length; ++i)
        tensors.push_back({node, first + i});
      first += length;
    }
    return tensors;
  }

  const Function& function_;
  const OpSchema& signature_;
  const pb::FunctionDef& definition_;
  Attributes attrs_;
  FunctionBody body_;
  ExpansionMeter meter_;  // Any number of nodes may take one of `attrs_`.
  absl::flat_hash_map<std::string, std::vector<Output>> args_by_name_;
};

}  // namespace

absl::StatusOr<FunctionBody> InstantiateFunction(const Graph& caller,
                                                 const FunctionRef& function) {
  const Function* found = caller.functions().Find(function.name);
  if (found == nullptr)
    return NotFound("the graph's library has no function '", function.name,
                    "'");
  absl::StatusOr<FunctionBody> body =
      BodyBuilder(caller, *found, function.attrs).Build();
  if (!body.ok())
    return Annotate(body.status(),
                    absl::StrCat("function '", function.name, "'"));
  return body;
}

}  // namespace troupe
