#include "cluster/session_saver.h"

#include <utility>

#include "cluster/load_model.h"
#include "partition/session_graph.h"
#include "runtime/graph/attr_proto.h"
#include "runtime/graph/export.h"

namespace troupe {
namespace {

// The inputs of SaveV2 after its prefix: names, slices, and then the tensors.
absl::Status AddSaved(const Node& save, const std::vector<Tensor>& inputs,
                      CheckpointWriter& writer) {
  const Tensor& names = inputs[0];
  const Tensor& slices = inputs[1];
  if (names.size() != std::ssize(inputs) - 2 || slices.size() != names.size())
    return InvalidArgument(save.Describe(),
                           " needs a name and a slice for each tensor");
  for (int64_t i = 0; i < names.size(); ++i) {
    const Tensor& tensor = inputs[i + 2];
    const std::string& text = slices.data<std::string>()[i];
    TROUPE_ASSIGN_OR_RETURN(const TensorSlice slice,
                            text.empty() ? TensorSlice::Whole(tensor.shape())
                                         : TensorSlice::Parse(text));
    TROUPE_RETURN_IF_ERROR(
        writer.AddSlice(names.data<std::string>()[i], slice, tensor));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status FetchSavedTensors(const SessionGraph& graph,
                               const std::string& save_tensor,
                               ClientSession& session,
                               CheckpointWriter& writer) {
  pb::CallableOptions options;
  options.add_fetch(save_tensor);
  TROUPE_ASSIGN_OR_RETURN(const CallableGraph saver, graph.Extract(options));
  bool has_save_node = false;
  for (const auto& node : saver.graph.nodes()) {
    if (node->op != "SaveV2") continue;
    has_save_node = true;
    std::vector<std::string> fetches;
    for (size_t i = 1; i < node->inputs.size(); ++i)
      fetches.push_back(node->inputs[i].name());
    std::vector<Tensor> inputs;
    TROUPE_RETURN_IF_ERROR(session.Run({}, fetches, {}, &inputs));
    TROUPE_RETURN_IF_ERROR(AddSaved(*node, inputs, writer));
  }
  if (has_save_node) return absl::OkStatus();
  return Unimplemented(
      "the model's saver has no SaveV2 node; export the model again with a "
      "newer TensorFlow");
}

std::vector<SessionSaver::Variable> SessionSaver::VariablesOf(
    const pb::GraphDef& graph) {
  std::vector<Variable> variables;
  for (const pb::NodeDef& node : graph.node()) {
    const bool is_resource = node.op() == "VarHandleOp";
    if (!is_resource && node.op() != "VariableV2" && node.op() != "Variable")
      continue;
    // Attributes that do not decode fail the import.
    const Attributes attrs = DecodeAttrs(node.attr()).value_or(Attributes());
    // The oldest op writes an unknown shape as that of a scalar.
    variables.push_back(
        {node.name(), attrs.Type("dtype"),
         node.op() == "Variable" ? PartialShape() : attrs.Shape("shape"),
         is_resource});
  }
  return variables;
}

absl::Status SessionSaver::Load(std::shared_ptr<const Model> model) {
  std::lock_guard lock(mutex_);
  TROUPE_RETURN_IF_ERROR(LoadModel(*model, session_));
  if (model->save_tensor.empty()) {
    variables_ = VariablesOf(model->meta_graph.graph_def());
  } else {
    model_ = std::move(model);
  }
  return absl::OkStatus();
}

absl::Status SessionSaver::Extend(pb::GraphDef graph) {
  const std::vector<Variable> added = VariablesOf(graph);
  TROUPE_RETURN_IF_ERROR(session_.Extend(std::move(graph)));
  std::lock_guard lock(mutex_);
  variables_.insert(variables_.end(), added.begin(), added.end());
  return absl::OkStatus();
}

absl::Status SessionSaver::AddAccessNodes() {
  pb::GraphDef graph;
  graph.mutable_versions()->set_producer(kGraphVersion);
  std::vector<Variable> reachable = variables_;
  for (Variable& variable : reachable) {
    if (!variable.scope.empty()) continue;
    variable.scope = absl::StrCat("_saver/", variable.name, "/");
    const auto add = [&](const char* name, const char* op,
                         const char* type_attr,
                         const std::vector<std::string>& inputs) {
      pb::NodeDef& node = *graph.add_node();
      node.set_name(variable.scope + name);
      node.set_op(op);
      node.mutable_input()->Add(inputs.begin(), inputs.end());
      EncodeAttr(AttrValue::Type(variable.dtype),
                 (*node.mutable_attr())[type_attr]);
      return &node;
    };
    const bool is_resource = variable.is_resource;
    const char* type_attr = is_resource ? "dtype" : "T";
    add("read", is_resource ? "ReadVariableOp" : "Identity", type_attr,
        {variable.name});
    add("value", "Placeholder", "dtype", {});
    pb::NodeDef* assign =
        add("assign", is_resource ? "AssignVariableOp" : "Assign", type_attr,
            {variable.name, variable.scope + "value"});
    EncodeAttr(AttrValue::Bool(false),
               (*assign->mutable_attr())["validate_shape"]);
  }
  if (graph.node_size() > 0)
    TROUPE_RETURN_IF_ERROR(session_.Extend(std::move(graph)));
  variables_ = std::move(reachable);
  return absl::OkStatus();
}

absl::Status SessionSaver::Save(const std::string& prefix) {
  std::lock_guard lock(mutex_);
  TROUPE_RETURN_IF_ERROR(AddAccessNodes());
  CheckpointWriter writer(prefix);
  if (model_ != nullptr) {
    std::vector<DeviceInfo> devices;
    for (const std::string& name : session_.devices())
      devices.push_back({name});
    SessionGraph graph(BuiltinOps(), DeviceSet(std::move(devices)),
                       /*allow_soft_placement=*/true);
    TROUPE_RETURN_IF_ERROR(graph.Extend(model_->meta_graph.graph_def()));
    TROUPE_RETURN_IF_ERROR(
        FetchSavedTensors(graph, model_->save_tensor, session_, writer));
  }
  std::vector<std::string> reads;
  reads.reserve(variables_.size());
  for (const Variable& variable : variables_)
    reads.push_back(variable.scope + "read");
  std::vector<Tensor> values;
  if (!reads.empty())
    TROUPE_RETURN_IF_ERROR(session_.Run({}, reads, {}, &values));
  for (size_t i = 0; i < values.size(); ++i)
    TROUPE_RETURN_IF_ERROR(writer.Add(variables_[i].name, values[i]));
  return writer.Finish();
}

absl::Status SessionSaver::Restore(const std::string& prefix) {
  std::lock_guard lock(mutex_);
  TROUPE_RETURN_IF_ERROR(AddAccessNodes());
  TROUPE_ASSIGN_OR_RETURN(const CheckpointReader checkpoint,
                          CheckpointReader::Open(prefix));
  ClientSession::NamedTensors values;
  std::vector<std::string> assignments;
  for (const Variable& variable : variables_) {
    TROUPE_ASSIGN_OR_RETURN(Tensor value, checkpoint.Read(variable.name));
    if (value.dtype() != variable.dtype ||
        !variable.shape.Accepts(value.shape())) {
      return InvalidArgument("the variable '", variable.name, "' is ",
                             variable.dtype, variable.shape, ", but ", prefix,
                             " has ", value.dtype(), value.shape());
    }
    values.emplace_back(variable.scope + "value", std::move(value));
    assignments.push_back(variable.scope + "assign");
  }
  if (model_ != nullptr)
    TROUPE_RETURN_IF_ERROR(RestoreVariables(*model_, prefix, session_));
  return assignments.empty() ? absl::OkStatus()
                             : session_.Run(values, {}, assignments, nullptr);
}

}  // namespace troupe
