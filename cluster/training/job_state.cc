#include "cluster/training/job_state.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/strip.h"
#include "cluster/session_saver.h"
#include "runtime/graph/tensor_proto.h"
#include "runtime/io/checkpoint.h"
#include "runtime/io/output_file.h"
#include "runtime/kernels/common/convert.h"

namespace troupe {
namespace {

// The kinds of key in a snapshot.
constexpr char kVariables[] = "variables/";
constexpr char kOutputs[] = "outputs/";
constexpr char kStreams[] = "random_streams/";

bool IsFinite(const Tensor& tensor) {
  const auto is_finite = [](auto value) { return std::isfinite(value); };
  if (tensor.dtype() == DType::kFloat)
    return std::ranges::all_of(tensor.flat<float>(), is_finite);
  if (!IsFloating(tensor.dtype())) return true;
  const Tensor doubles = AsDoubles(tensor);
  return std::ranges::all_of(doubles.flat<double>(), is_finite);
}

void EncodeTensors(const std::vector<SignatureTensor>& tensors,
                   google::protobuf::Map<std::string, pb::TensorInfo>& infos) {
  for (const SignatureTensor& tensor : tensors) {
    pb::TensorInfo& info = infos[tensor.key];
    info.set_name(tensor.tensor);
    info.set_dtype(EncodeType(tensor.dtype));
    EncodeShape(tensor.shape, *info.mutable_tensor_shape());
  }
}

void AddSaver(const std::vector<const JobVariable*>& variables,
              pb::MetaGraphDef& meta_graph) {
  pb::GraphDef& graph = *meta_graph.mutable_graph_def();
  const std::string scope =
      absl::StrCat("troupe_saver_", graph.node_size(), "/");
  const auto constant = [&](const char* name, const Tensor& value) {
    return AddNodeDef(graph, scope + name, "Const", {},
                      {{"dtype", AttrValue::Type(DType::kString)},
                       {"value", AttrValue::OfTensor(value)}});
  };
  std::vector<std::string> names;
  std::vector<DType> types;
  for (const JobVariable* variable : variables) {
    names.push_back(variable->name);
    types.push_back(variable->dtype);
  }
  std::vector<std::string> inputs = {
      constant("filename", Tensor::Scalar(std::string("model"))),
      constant("names", Tensor::Vector(names)),
      constant("slices",
               Tensor::Vector(std::vector<std::string>(names.size())))};
  const std::string restored =
      AddNodeDef(graph, scope + "values", "RestoreV2", inputs,
                 {{"dtypes", AttrValue::Types(types)}});
  std::vector<std::string> assigned;
  for (const JobVariable* variable : variables) {
    const size_t index = assigned.size();
    assigned.push_back(
        "^" + AddAssignment(graph, absl::StrCat(scope, "assign_", index),
                            *variable, absl::StrCat(restored, ":", index)));
    inputs.push_back(
        variable->is_resource
            ? AddNodeDef(graph, absl::StrCat(scope, "read_", index),
                         "ReadVariableOp", {variable->name},
                         {{"dtype", AttrValue::Type(variable->dtype)}})
            : variable->name);
  }
  const std::string saved = AddNodeDef(graph, scope + "save", "SaveV2", inputs,
                                       {{"dtypes", AttrValue::Types(types)}});
  pb::SaverDef& saver = *meta_graph.mutable_saver_def();
  saver.set_version(pb::SaverDef::V2);
  saver.set_filename_tensor_name(inputs[0] + ":0");
  saver.set_restore_op_name(
      AddNodeDef(graph, scope + "restore", "NoOp", assigned, {}));
  saver.set_save_tensor_name(
      AddNodeDef(graph, scope + "saved", "Identity", {inputs[0], "^" + saved},
                 {{"T", AttrValue::Type(DType::kString)}}) +
      ":0");
}

}  // namespace

Tensor AsDoubles(const Tensor& tensor) {
  absl::StatusOr<Tensor> doubles =
      Tensor::Allocate(DType::kDouble, tensor.shape());
  return doubles.ok() && ConvertElements(tensor, *doubles).ok() ? *doubles
                                                                : Tensor();
}

absl::Status JobState::Prepare() {
  std::vector<std::string> questions;
  for (const JobVariable& variable : graph_.variables)
    questions.push_back(variable.is_initialized);
  std::vector<Tensor> answers;
  if (!questions.empty())
    TROUPE_RETURN_IF_ERROR(session_.Run({}, questions, {}, &answers));
  for (size_t i = 0; i < answers.size(); ++i) {
    if (!answers[i].scalar<bool>()) continue;
    variables_.push_back(&graph_.variables[i]);
    fetches_.push_back(graph_.variables[i].read);
    keys_.push_back(kVariables + graph_.variables[i].name);
  }
  if (variables_.empty()) {
    return BlameField(
        "model",
        FailedPrecondition(graph_.variables.empty()
                               ? "it has no variables to train"
                               : "its variables have no values; name the node "
                                 "that gives them some, as in init: \"init\""));
  }
  for (size_t device = 0; device < graph_.streams.size(); ++device) {
    fetches_.push_back(graph_.streams[device].read);
    keys_.push_back(absl::StrCat(kStreams, device));
  }
  TROUPE_ASSIGN_OR_RETURN(const Snapshot initial, Take(0, {}));
  for (const auto& [key, tensor] : initial.tensors) {
    if (IsFinite(tensor)) started_finite_.insert(key);
  }
  return absl::OkStatus();
}

absl::StatusOr<Snapshot> JobState::Take(int64_t step,
                                        const Scalars& outputs) const {
  std::vector<Tensor> values;
  TROUPE_RETURN_IF_ERROR(session_.Run({}, fetches_, {}, &values));
  Snapshot snapshot = {step};
  for (size_t i = 0; i < values.size(); ++i)
    snapshot.tensors[keys_[i]] = std::move(values[i]);
  for (const auto& [name, value] : outputs)
    snapshot.tensors[kOutputs + name] = Tensor::Scalar(value);
  return snapshot;
}

absl::StatusOr<JobState::Scalars> JobState::Restore(
    const Snapshot& snapshot) const {
  const std::map<std::string, Tensor>& saved = snapshot.tensors;
  ClientSession::NamedTensors feeds;
  std::vector<std::string> targets;
  for (const JobVariable* variable : variables_) {
    const auto value = saved.find(kVariables + variable->name);
    if (value == saved.end())
      return FailedPrecondition("the checkpoint of step ", snapshot.step,
                                " lacks the variable '", variable->name,
                                "'; has the job's init changed?");
    feeds.emplace_back(variable->new_value, value->second);
    targets.push_back(variable->assign);
  }
  TROUPE_RETURN_IF_ERROR(session_.Run(feeds, {}, targets, nullptr));
  // A replica that is new starts its streams from their seeds.
  for (size_t device = 0; device < graph_.streams.size(); ++device) {
    const JobStreams& streams = graph_.streams[device];
    if (const auto places = saved.find(absl::StrCat(kStreams, device));
        places != saved.end())
      TROUPE_RETURN_IF_ERROR(session_.Run({{streams.new_value, places->second}},
                                          {}, {streams.assign}, nullptr));
  }
  Scalars outputs;
  for (const auto& [key, tensor] : saved) {
    if (key.starts_with(kOutputs) && tensor.dtype() == DType::kDouble &&
        tensor.rank() == 0)
      outputs[std::string(absl::StripPrefix(key, kOutputs))] =
          tensor.scalar<double>();
  }
  return outputs;
}

absl::Status JobState::CheckFinite(const Snapshot& snapshot) const {
  for (const auto& [key, tensor] : snapshot.tensors) {
    if (started_finite_.contains(key) && !IsFinite(tensor))
      return FailedPrecondition(
          "the variable '", absl::StripPrefix(key, kVariables),
          "' became NaN or infinite by step ", snapshot.step,
          "; lower the learning rate, or look for bad values in the data");
  }
  return absl::OkStatus();
}

absl::Status JobState::WriteModel(const std::string& folder) const {
  return graph_.model.variables_prefix.empty() ||
                 graph_.model.save_tensor.empty()
             ? WriteWithNewSaver(folder)
             : WriteWithOwnSaver(folder);
}

absl::Status JobState::WriteWithOwnSaver(const std::string& folder) const {
  TROUPE_ASSIGN_OR_RETURN(
      const std::string prefix,
      CopyModelWithoutVariables(graph_.model.folder, folder));
  CheckpointWriter writer(prefix);
  TROUPE_RETURN_IF_ERROR(FetchSavedTensors(
      *graph_.local, graph_.model.save_tensor, session_, writer));
  return writer.Finish();
}

absl::Status JobState::WriteWithNewSaver(const std::string& folder) const {
  pb::SavedModel saved_model;
  saved_model.set_saved_model_schema_version(1);
  pb::MetaGraphDef& meta_graph = *saved_model.add_meta_graphs() =
      graph_.model.meta_graph;
  if (meta_graph.meta_info_def().tags().empty())
    meta_graph.mutable_meta_info_def()->add_tags("serve");
  // TensorFlow loads a model into one process, which has no tasks to honour.
  for (pb::NodeDef& node : *meta_graph.mutable_graph_def()->mutable_node())
    node.clear_device();
  AddSaver(variables_, meta_graph);
  if (meta_graph.signature_def().empty()) {
    const Signature& signature =
        (graph_.evaluate.rows > 0 ? graph_.evaluate : graph_.train).signature;
    pb::SignatureDef& definition =
        (*meta_graph.mutable_signature_def())["serving_default"];
    EncodeTensors(signature.inputs, *definition.mutable_inputs());
    EncodeTensors(signature.outputs, *definition.mutable_outputs());
  }
  TROUPE_ASSIGN_OR_RETURN(Snapshot snapshot, Take(0, {}));
  CheckpointWriter writer(folder + "/variables/variables");
  for (const JobVariable* variable : variables_)
    TROUPE_RETURN_IF_ERROR(writer.Add(
        variable->name, snapshot.tensors[kVariables + variable->name]));
  TROUPE_RETURN_IF_ERROR(writer.Finish());
  return WriteFile(folder + "/saved_model.pb",
                   {saved_model.SerializeAsString()});
}

}  // namespace troupe
