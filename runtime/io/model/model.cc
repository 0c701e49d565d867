#include "runtime/io/model/model.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "runtime/core/status.h"
#include "runtime/data/archive.h"
#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/graph/ops/op_registry.h"
#include "runtime/graph/tensor_name.h"
#include "runtime/io/model/model_folder.h"
#include "runtime/io/proto_file.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr char kInitSignature[] = "__saved_model_init_op";
constexpr char kTrainSignature[] = "__saved_model_train_op";

absl::Status KerasFileError(const std::string& path) {
  return InvalidArgument(
      path,
      " is in Keras's own format, which holds no graph; make a SavedModel of "
      "it with model = keras.saving.load_model(path) and "
      "model.export(\"folder\"), or, to train it, "
      "troupe.keras.export_training(model, \"folder\")");
}

absl::Status CheckpointError(const std::string& path) {
  return InvalidArgument(
      path,
      " is a checkpoint, not a model; restore it in the program that made it, "
      "then call model.export(\"folder\") or tf.saved_model.save(model, "
      "\"folder\")");
}

// Whether a folder near the one that was named holds a model. It serves only a
// hint in an error, so one that cannot be searched holds none.
bool SeemsToHoldModel(const std::string& folder, const FileSystem& disk) {
  return !GraphFileIn(folder, disk).value_or("").empty();
}

absl::Status WhyNoModelIn(const std::string& folder, const FileSystem& disk) {
  TROUPE_ASSIGN_OR_RETURN(const auto names, disk.List(folder));
  TROUPE_ASSIGN_OR_RETURN(const std::string real, disk.Canonical(folder));
  if (std::ranges::count(names, "variables.index") > 0 &&
      SeemsToHoldModel(ParentFolder(real), disk))
    return NotFound(folder, " holds only variables; did you mean ",
                    ParentFolder(real), "?");
  for (const std::string& name : names) {
    const fs::path path = fs::path(folder) / name;
    if (name == "model.weights.h5") return KerasFileError(folder);
    if (path.extension() == ".index") return CheckpointError(folder);
    if (SeemsToHoldModel(path, disk)) {
      return NotFound(folder, " has no saved_model.pb; did you mean ",
                      path.string(), "?");
    }
  }
  return NotFound(folder, " is not a SavedModel: it has no saved_model.pb");
}

// As ReadProto.
absl::Status ReadGraphs(const std::string& path, SetAside set_aside,
                        google::protobuf::Message& message,
                        LargeConstants& constants) {
  return ReadProto(path, message, [&](const FileRange& bytes) {
    absl::StatusOr<bool> is_parsed =
        ParseSettingAside(bytes, set_aside, message, constants);
    if (!is_parsed.value_or(false)) constants.clear();
    return is_parsed;
  });
}

absl::StatusOr<Model> ReadGraphDef(const std::string& path, SetAside set_aside,
                                   const FileSystem& disk) {
  const std::string extension =
      absl::AsciiStrToLower(fs::path(path).extension().string());
  TROUPE_ASSIGN_OR_RETURN(const bool exists, disk.Exists(path));
  if (!exists) {
    TROUPE_ASSIGN_OR_RETURN(const bool is_prefix, disk.Exists(path + ".index"));
    if (is_prefix) return CheckpointError(path);
    return NotFound("cannot open ", path, ": No such file or directory");
  }
  if (extension == ".keras" || extension == ".h5") return KerasFileError(path);
  if (extension == ".index" || extension == ".meta" || extension == ".ckpt" ||
      extension.starts_with(".data-")) {
    return CheckpointError(path);
  }
  if (extension == ".tflite" || extension == ".onnx" || extension == ".pt" ||
      extension == ".pth" || extension == ".safetensors") {
    return InvalidArgument(path,
                           " is in another runtime's format; Troupe reads "
                           "TensorFlow's SavedModels and GraphDefs");
  }
  TROUPE_ASSIGN_OR_RETURN(const FileRange file, OpenProtoFile(path));
  TROUPE_ASSIGN_OR_RETURN(const std::string bytes, file.Part(0, 8).Text());
  if (absl::StartsWith(bytes, "\x89HDF")) return KerasFileError(path);
  if (IsZip(bytes) || IsGzip(bytes))
    return InvalidArgument(path, " is an archive; unpack it first");
  Model model = {.graph_file = path};
  TROUPE_RETURN_IF_ERROR(ReadGraphs(
      path, set_aside, *model.meta_graph.mutable_graph_def(), model.constants));
  if (model.meta_graph.graph_def().node().empty())
    return InvalidArgument(path, " is not a GraphDef, or has no nodes");
  return model;
}

absl::StatusOr<pb::MetaGraphDef*> PickMetaGraph(
    pb::SavedModel& saved, const std::vector<std::string>& tags) {
  if (tags.empty() && saved.meta_graphs_size() == 1)
    return saved.mutable_meta_graphs(0);
  std::set<std::string> wanted(tags.begin(), tags.end());
  if (wanted.empty()) wanted.insert("serve");
  std::vector<std::string> offered;
  for (pb::MetaGraphDef& meta_graph : *saved.mutable_meta_graphs()) {
    const auto& own = meta_graph.meta_info_def().tags();
    if (std::set<std::string>(own.begin(), own.end()) == wanted)
      return &meta_graph;
    offered.push_back(absl::StrCat("{", absl::StrJoin(own, ", "), "}"));
  }
  return NotFound("no meta graph has the tags {", absl::StrJoin(wanted, ", "),
                  "}; there are ", absl::StrJoin(offered, ", "));
}

absl::Status AddComponents(const std::string& key, const pb::TensorInfo& info,
                           std::vector<SignatureTensor>& tensors) {
  if (info.has_composite_tensor()) {
    int index = 0;
    for (const pb::TensorInfo& part : info.composite_tensor().components()) {
      TROUPE_RETURN_IF_ERROR(
          AddComponents(absl::StrCat(key, ".", index++), part, tensors));
    }
    return absl::OkStatus();
  }
  PartialShape shape;
  if (info.has_tensor_shape()) {
    TROUPE_ASSIGN_OR_RETURN(shape, DecodeShape(info.tensor_shape()));
  }
  const DType dtype = DecodeType(info.dtype());
  if (!info.has_coo_sparse()) {
    tensors.push_back({key, info.name(), dtype, std::move(shape)});
    return absl::OkStatus();
  }
  const pb::TensorInfo::CooSparse& sparse = info.coo_sparse();
  const int64_t rank = shape.rank();
  tensors.push_back({key + ".dense_shape", sparse.dense_shape_tensor_name(),
                     DType::kInt64, PartialShape({rank})});
  tensors.push_back({key + ".indices", sparse.indices_tensor_name(),
                     DType::kInt64, PartialShape({-1, rank})});
  tensors.push_back({key + ".values", sparse.values_tensor_name(), dtype,
                     PartialShape({-1})});
  return absl::OkStatus();
}

absl::StatusOr<std::vector<SignatureTensor>> DecodeTensors(
    const google::protobuf::Map<std::string, pb::TensorInfo>& infos) {
  std::vector<SignatureTensor> tensors;
  for (const auto& [key, info] : infos)
    TROUPE_RETURN_IF_ERROR(AddComponents(key, info, tensors));
  std::sort(tensors.begin(), tensors.end(),
            [](const auto& a, const auto& b) { return a.key < b.key; });
  return tensors;
}

absl::StatusOr<std::string> FindInitOp(const pb::MetaGraphDef& meta_graph) {
  const auto& signatures = meta_graph.signature_def();
  if (signatures.contains(kInitSignature)) {
    const auto& outputs = signatures.at(kInitSignature).outputs();
    if (!outputs.contains(kInitSignature))
      return InvalidArgument("signature ", kInitSignature, " names no op");
    return outputs.at(kInitSignature).name();
  }
  for (const char* name : {"saved_model_main_op", "legacy_init_op"}) {
    if (!meta_graph.collection_def().contains(name)) continue;
    const auto& ops = meta_graph.collection_def().at(name).node_list().value();
    if (ops.size() == 1) return ops[0];
    return FailedPrecondition("collection ", name, " must hold one op, not ",
                              ops.size());
  }
  return "";
}

// Their paths are relative to the folder "assets".
absl::StatusOr<std::vector<Asset>> AssetsOf(
    const pb::MetaGraphDef& meta_graph) {
  auto defs = meta_graph.asset_file_def();
  const auto& collections = meta_graph.collection_def();
  const auto old = collections.find("saved_model_assets");
  if (defs.empty() && old != collections.end()) {
    for (const auto& packed : old->second.any_list().value()) {
      if (!defs.Add()->ParseFromString(packed.value()))
        return InvalidArgument("the list of assets is damaged");
    }
  }
  std::vector<Asset> assets;
  for (const pb::AssetFileDef& def : defs) {
    const fs::path name =
        fs::path(def.filename()).relative_path().lexically_normal();
    if (name.empty() || *name.begin() == "..") {
      return InvalidArgument("asset '", def.filename(),
                             "' is not within the model's assets folder");
    }
    assets.push_back({def.tensor_info().name(), name});
  }
  return assets;
}

// TensorFlow 2 gives a model a saver even if it has nothing to save.
bool HasStateToRestore(const Model& model) {
  return !model.restore_op.empty() &&
         std::ranges::any_of(
             model.meta_graph.graph_def().node(), [](const pb::NodeDef& node) {
               const Holds holds = BuiltinTraits(node.op()).holds;
               return holds == Holds::kVariable ||
                      holds == Holds::kMutableTable;
             });
}

absl::Status FindVariables(Model& model, IfVariablesLost if_lost,
                           const FileSystem& disk) {
  const std::string prefix = VariablesPrefixIn(model.folder);
  TROUPE_ASSIGN_OR_RETURN(const bool exists, disk.Exists(prefix + ".index"));
  if (exists) model.variables_prefix = prefix;
  if (exists || if_lost == IfVariablesLost::kReadGraph ||
      !HasStateToRestore(model))
    return absl::OkStatus();
  return NotFound("the model has lost its variables: ", prefix,
                  ".index is missing; copy the whole of the model's folder, or "
                  "export it again");
}

absl::StatusOr<Model> DecodeModel(pb::SavedModel& saved, const fs::path& folder,
                                  const std::vector<std::string>& tags) {
  Model model;
  model.folder = folder;
  TROUPE_ASSIGN_OR_RETURN(pb::MetaGraphDef * picked,
                          PickMetaGraph(saved, tags));
  model.meta_graph = std::move(*picked);
  for (const auto& [name, def] : model.meta_graph.signature_def()) {
    if (name == kInitSignature || name == kTrainSignature) continue;
    Signature& signature = model.signatures[name];
    TROUPE_ASSIGN_OR_RETURN(signature.inputs, DecodeTensors(def.inputs()));
    TROUPE_ASSIGN_OR_RETURN(signature.outputs, DecodeTensors(def.outputs()));
  }
  const pb::SaverDef& saver = model.meta_graph.saver_def();
  model.restore_op =
      std::string(TensorName::Parse(saver.restore_op_name()).node);
  model.save_tensor = saver.save_tensor_name();
  model.filename_tensor = saver.filename_tensor_name();
  TROUPE_ASSIGN_OR_RETURN(const std::string init, FindInitOp(model.meta_graph));
  model.init_op = std::string(TensorName::Parse(init).node);
  TROUPE_ASSIGN_OR_RETURN(model.assets, AssetsOf(model.meta_graph));
  for (Asset& asset : model.assets) asset.path = folder / "assets" / asset.path;
  return model;
}

absl::StatusOr<Model> ReadSavedModel(const fs::path& file,
                                     const std::vector<std::string>& tags,
                                     IfVariablesLost if_lost,
                                     SetAside set_aside,
                                     const FileSystem& disk) {
  pb::SavedModel saved;
  LargeConstants constants;
  absl::Status status = ReadGraphs(file, set_aside, saved, constants);
  if (status.ok() && saved.meta_graphs().empty())
    status = InvalidArgument(file.string(), " holds no meta graph");
  TROUPE_RETURN_IF_ERROR(status);
  TROUPE_ASSIGN_OR_RETURN(const fs::path folder,
                          disk.Canonical(ParentFolder(file)));
  absl::StatusOr<Model> model = DecodeModel(saved, folder, tags);
  if (!model.ok()) return Annotate(model.status(), file.string());
  model->constants = std::move(constants);
  model->graph_file = folder / file.filename();
  TROUPE_RETURN_IF_ERROR(FindVariables(*model, if_lost, disk));
  return model;
}

}  // namespace

absl::StatusOr<Model> ReadModel(const std::string& path,
                                const std::vector<std::string>& tags,
                                IfVariablesLost if_lost, const FileSystem& disk,
                                SetAside set_aside) {
  TROUPE_ASSIGN_OR_RETURN(const FileKind kind, disk.KindOf(path));
  if (kind == FileKind::kFolder) {
    TROUPE_ASSIGN_OR_RETURN(const std::string file, GraphFileIn(path, disk));
    if (file.empty()) return WhyNoModelIn(path, disk);
    return ReadSavedModel(file, tags, if_lost, set_aside, disk);
  }
  if (!IsNamedAsSavedModel(path)) return ReadGraphDef(path, set_aside, disk);
  absl::StatusOr<Model> model =
      ReadSavedModel(path, tags, if_lost, set_aside, disk);
  if (absl::IsInvalidArgument(model.status())) {
    // People give this name to frozen graphs too.
    if (absl::StatusOr<Model> graph = ReadGraphDef(path, set_aside, disk);
        graph.ok())
      return graph;
  }
  return model;
}

absl::StatusOr<std::set<std::string>> AssetsNamedIn(
    const std::string& graph_file) {
  pb::SavedModel saved;
  LargeConstants unused;
  TROUPE_RETURN_IF_ERROR(
      ReadGraphs(graph_file, SetAside::kOfGraphAndFunctions, saved, unused));
  std::set<std::string> paths;
  for (const pb::MetaGraphDef& meta_graph : saved.meta_graphs()) {
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Asset> assets,
                            AssetsOf(meta_graph));
    for (const Asset& asset : assets) paths.insert(asset.path);
  }
  return paths;
}

}  // namespace troupe
