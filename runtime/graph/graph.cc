#include "runtime/graph/graph.h"

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

void InferFromInputs(const OpSchema& schema, const std::vector<Output>& inputs,
                     Attributes& attrs) {
  std::vector<DType> types;
  types.reserve(inputs.size());
  for (const Output& input : inputs) types.push_back(input.type().dtype);
  InferAttributes(schema, types, attrs);
}

}  // namespace

std::string Output::name() const {
  return absl::StrCat(node->name, ":", index);
}

std::string Node::Describe() const {
  return absl::StrCat("node '", name, "' (", op, ")");
}

std::optional<int> Node::InputNamed(absl::string_view argument) const {
  if (schema == nullptr) return std::nullopt;
  int index = 0;
  for (const ArgSchema& input : schema->inputs) {
    if (input.name == argument) return index;
    index += input.Length(attrs);
  }
  return std::nullopt;
}

void Node::AddControlInput(Node* source) {
  if (std::find(control_inputs.begin(), control_inputs.end(), source) ==
      control_inputs.end()) {
    control_inputs.push_back(source);
  }
}

Graph Graph::Clone() const {
  return Clone(std::vector<bool>(nodes_.size(), true));
}

Graph Graph::Clone(const std::vector<bool>& keep) const {
  Graph copy(*ops_, functions_);
  copy.last_suffix_ = last_suffix_;
  std::vector<Node*> copies(nodes_.size());
  for (const auto& node : nodes_) {
    if (keep[node->id])
      copies[node->id] = copy.Insert(std::make_unique<Node>(*node));
  }
  for (const auto& node : copy.nodes_) {
    for (Output& input : node->inputs) input.node = copies[input.node->id];
    for (Node*& source : node->control_inputs) source = copies[source->id];
  }
  return copy;
}

const OpSchema* Graph::FindSchema(const std::string& op) const {
  if (const Function* function = functions_.Find(op))
    return &function->signature;
  return ops_->Find(op);
}

absl::Status Graph::Bind(Node& node) const {
  node.schema = FindSchema(node.op);
  if (node.schema == nullptr) return absl::OkStatus();
  if (absl::Status status = node.schema->CompleteAttributes(node.attrs);
      !status.ok()) {
    return Annotate(status, node.Describe());
  }
  node.role = node.schema->traits.role;
  node.input_types = PortTypes(node.schema->inputs, node.attrs);
  node.output_types = PortTypes(node.schema->outputs, node.attrs);
  return absl::OkStatus();
}

Node* Graph::Insert(std::unique_ptr<Node> node) {
  node->id = size();
  by_name_.emplace(node->name, node.get());
  return nodes_.emplace_back(std::move(node)).get();
}

absl::StatusOr<Node*> Graph::AddUnconnectedNode(NodeSpec spec) {
  if (spec.name.empty())
    return InvalidArgument("a node with op '", spec.op, "' has no name");
  if (by_name_.contains(spec.name))
    return InvalidArgument("two nodes are named '", spec.name, "'");
  auto node = std::make_unique<Node>(
      Node{.name = std::move(spec.name),
           .op = std::move(spec.op),
           .attrs = std::move(spec.attrs),
           .inputs = std::move(spec.inputs),
           .control_inputs = std::move(spec.control_inputs),
           .device = std::move(spec.device)});
  TROUPE_RETURN_IF_ERROR(Bind(*node));
  return Insert(std::move(node));
}

absl::StatusOr<Node*> Graph::AddNode(NodeSpec spec) {
  if (const OpSchema* schema = FindSchema(spec.op))
    InferFromInputs(*schema, spec.inputs, spec.attrs);
  TROUPE_ASSIGN_OR_RETURN(Node * node, AddUnconnectedNode(std::move(spec)));
  if (absl::Status status = CheckInputs(*node); !status.ok()) {
    by_name_.erase(node->name);
    nodes_.pop_back();
    return status;
  }
  return node;
}

absl::Status Graph::Replace(Node* node, std::string op,
                            std::vector<Output> inputs, Attributes attrs) {
  if (const OpSchema* schema = FindSchema(op))
    InferFromInputs(*schema, inputs, attrs);
  node->op = std::move(op);
  node->inputs = std::move(inputs);
  node->attrs = std::move(attrs);
  TROUPE_RETURN_IF_ERROR(Bind(*node));
  return CheckInputs(*node);
}

void Graph::Retain(const std::vector<bool>& keep) {
  std::erase_if(nodes_, [&](const std::unique_ptr<Node>& node) {
    if (!keep[node->id]) by_name_.erase(node->name);
    return !keep[node->id];
  });
  for (int id = 0; id < size(); ++id) nodes_[id]->id = id;
}

Node* Graph::Find(absl::string_view name) const {
  const auto found = by_name_.find(name);
  return found != by_name_.end() ? found->second : nullptr;
}

std::string Graph::UniqueName(absl::string_view base) {
  std::string name(base);
  while (by_name_.contains(name))
    name = absl::StrCat(base, "_", ++last_suffix_);
  return name;
}

absl::StatusOr<Output> OutputOf(Node* node, int index) {
  const int count = static_cast<int>(node->output_types.size());
  if (index < 0 ||
      index >= (node->schema != nullptr ? count : OpSchema::kMaxPorts)) {
    return InvalidArgument(node->Describe(), " has ", count,
                           " outputs, so there is no '", node->name, ":", index,
                           "'");
  }
  if (index >= count) node->output_types.resize(index + 1);
  return Output{node, index};
}

absl::Status CheckInputs(const Node& node) {
  if (node.schema == nullptr) return absl::OkStatus();
  if (node.inputs.size() != node.input_types.size()) {
    return InvalidArgument(node.Describe(), " needs ", node.input_types.size(),
                           " inputs but has ", node.inputs.size());
  }
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i].node->schema == nullptr) continue;
    const PortType given = node.inputs[i].type();
    const PortType needed = node.input_types[i];
    if (given.dtype != needed.dtype || (needed.is_ref && !given.is_ref)) {
      return InvalidArgument("input ", i, " of ", node.Describe(), " must be ",
                             needed.is_ref ? "a reference to " : "",
                             needed.dtype, ", but '", node.inputs[i].name(),
                             "' is ", given.dtype);
    }
  }
  return absl::OkStatus();
}

void InferAttributes(const OpSchema& schema,
                     const std::vector<DType>& input_types, Attributes& attrs) {
  const auto length_attr = [](const ArgSchema& arg) {
    return arg.number_attr + arg.type_list_attr;
  };
  const auto is_open = [&](const ArgSchema& arg) {
    return !length_attr(arg).empty() && attrs.Find(length_attr(arg)) == nullptr;
  };
  // Lists of unknown length share equally the inputs that the rest leave.
  auto spare = static_cast<int64_t>(input_types.size());
  int open_lists = 0;
  for (const ArgSchema& arg : schema.inputs) {
    open_lists += is_open(arg) ? 1 : 0;
    spare -= is_open(arg) ? 0 : arg.Length(attrs);
  }
  auto next = input_types.begin();
  for (const ArgSchema& arg : schema.inputs) {
    const int64_t length =
        is_open(arg) ? spare / open_lists : arg.Length(attrs);
    if (length < 0 || length > input_types.end() - next) return;
    if (is_open(arg)) {
      attrs.Set(length_attr(arg), arg.number_attr.empty()
                                      ? AttrValue::Types({next, next + length})
                                      : AttrValue::Int(length));
    }
    if (!arg.type_attr.empty() && length > 0 &&
        attrs.Find(arg.type_attr) == nullptr) {
      attrs.Set(arg.type_attr, AttrValue::Type(*next));
    }
    next += length;
  }
}

}  // namespace troupe
