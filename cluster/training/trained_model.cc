#include "cluster/training/trained_model.h"

#include "cluster/state/node_def.h"
#include "cluster/state/session_saver.h"
#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/io/checkpoint/checkpoint.h"
#include "runtime/io/model/model_folder.h"
#include "runtime/io/model/model_swap.h"

namespace troupe {
namespace {

void EncodeTensors(const std::vector<SignatureTensor>& tensors,
                   google::protobuf::Map<std::string, pb::TensorInfo>& infos) {
  for (const SignatureTensor& tensor : tensors) {
    pb::TensorInfo& info = infos[tensor.key];
    info.set_name(tensor.tensor);
    info.set_dtype(EncodeType(tensor.dtype));
    EncodeShape(tensor.shape, *info.mutable_tensor_shape());
  }
}

void AddSaver(const std::vector<StateHolder>& holders,
              pb::MetaGraphDef& meta_graph) {
  pb::GraphDef& graph = *meta_graph.mutable_graph_def();
  const std::string scope =
      absl::StrCat("troupe_saver_", graph.node_size(), "/");
  const auto constant = [&](const char* name, const Tensor& value) {
    return AddNodeDef(graph, scope + name, "Const", {},
                      {{"dtype", AttrValue::Type(DType::kString)},
                       {"value", AttrValue::OfTensor(value)}});
  };
  std::vector<std::string> keys;
  std::vector<DType> types;
  std::vector<std::string> reads;
  std::vector<std::string> assigned;
  for (const StateHolder& holder : holders) {
    const size_t index = assigned.size();
    std::vector<std::string> restored;
    for (const StateHolder::Part& part : holder.parts) {
      restored.push_back(absl::StrCat(scope, "values:", keys.size()));
      keys.push_back(part.key);
      types.push_back(part.dtype);
    }
    assigned.push_back(
        "^" + holder.AddWriter(graph, absl::StrCat(scope, "assign_", index),
                               restored));
    for (std::string& read :
         holder.AddReader(graph, absl::StrCat(scope, "read_", index)))
      reads.push_back(std::move(read));
  }
  std::vector<std::string> inputs = {
      constant("filename", Tensor::Scalar(std::string("model"))),
      constant("names", Tensor::Vector(keys)),
      constant("slices",
               Tensor::Vector(std::vector<std::string>(keys.size())))};
  AddNodeDef(graph, scope + "values", "RestoreV2", inputs,
             {{"dtypes", AttrValue::Types(types)}});
  inputs.insert(inputs.end(), reads.begin(), reads.end());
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

// An empty `graph` stands for that of `model`.
absl::Status WriteTrained(
    const std::string& folder, const Model& model, const std::string& graph,
    absl::FunctionRef<absl::Status(CheckpointWriter&)> add_variables) {
  return ReplaceSavedModel(folder, [&](const std::string& draft) {
    CheckpointWriter writer(VariablesPrefixIn(draft));
    TROUPE_RETURN_IF_ERROR(add_variables(writer));
    TROUPE_RETURN_IF_ERROR(writer.Finish());
    return CompleteSavedModel(draft, model.folder, graph);
  });
}

}  // namespace

bool HasOwnSaver(const Model& model) {
  return !model.variables_prefix.empty() && !model.save_tensor.empty();
}

absl::Status WriteWithOwnSaver(const JobGraph& graph, ClientSession& session,
                               const std::string& folder) {
  return WriteTrained(folder, graph.model, "", [&](CheckpointWriter& writer) {
    return FetchSavedTensors(*graph.local, graph.model.save_tensor, session,
                             writer);
  });
}

absl::Status WriteWithNewSaver(const JobGraph& graph,
                               const std::vector<StateHolder>& holders,
                               const std::map<std::string, Tensor>& values,
                               const std::string& folder) {
  pb::SavedModel saved_model;
  saved_model.set_saved_model_schema_version(1);
  pb::MetaGraphDef& meta_graph = *saved_model.add_meta_graphs() =
      graph.model.meta_graph;
  if (meta_graph.meta_info_def().tags().empty())
    meta_graph.mutable_meta_info_def()->add_tags("serve");
  // TensorFlow loads a model into one process, which has no tasks to honour.
  for (pb::NodeDef& node : *meta_graph.mutable_graph_def()->mutable_node())
    node.clear_device();
  AddSaver(holders, meta_graph);
  if (meta_graph.signature_def().empty()) {
    const Signature& signature =
        (graph.evaluate.rows > 0 ? graph.evaluate : graph.train).signature;
    pb::SignatureDef& definition =
        (*meta_graph.mutable_signature_def())["serving_default"];
    EncodeTensors(signature.inputs, *definition.mutable_inputs());
    EncodeTensors(signature.outputs, *definition.mutable_outputs());
  }
  const auto add_values = [&](CheckpointWriter& writer) {
    for (const auto& [key, value] : values)
      TROUPE_RETURN_IF_ERROR(writer.Add(key, value));
    return absl::OkStatus();
  };
  return WriteTrained(folder, graph.model, saved_model.SerializeAsString(),
                      add_values);
}

}  // namespace troupe
