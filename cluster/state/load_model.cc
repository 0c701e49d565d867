#include "cluster/state/load_model.h"

#include <random>
#include <utility>

#include "absl/strings/str_join.h"
#include "partition/rewrite/node_builder.h"
#include "runtime/core/near_names.h"
#include "runtime/device/file_access.h"
#include "runtime/graph/codec/export.h"
#include "runtime/io/checkpoint/checkpoint.h"

namespace troupe {
namespace {

// Copies of this process's files at workers that are in other processes. They
// travel as feeds, so they are chunked and may be of any size.
class FileStager {
 public:
  explicit FileStager(ClientSession& session) : session_(session) {}

  absl::Status Stage(const std::vector<std::string>& devices,
                     const std::vector<std::string>& paths) {
    for (const std::string& device : devices) {
      if (paths.empty()) break;
      TROUPE_ASSIGN_OR_RETURN(const std::string scope, AddNodes(device));
      TROUPE_ASSIGN_OR_RETURN(
          const auto stage,
          session_.Compile({.feed = {scope + "/path", scope + "/contents"},
                            .target = {scope + "/_StageFile"}}));
      for (const std::string& path : paths) {
        TROUPE_ASSIGN_OR_RETURN(const Tensor contents, MapFile(path));
        staged_.emplace_back(scope, path);
        TROUPE_RETURN_IF_ERROR(
            stage->Run({Tensor::Scalar(path), contents}, nullptr, {}));
      }
    }
    return absl::OkStatus();
  }

  absl::Status UnstageAll() {
    for (const auto& [scope, path] : std::exchange(staged_, {})) {
      TROUPE_ASSIGN_OR_RETURN(
          const auto unstage,
          session_.Compile({.feed = {scope + "/path"},
                            .target = {scope + "/_UnstageFile"}}));
      TROUPE_RETURN_IF_ERROR(unstage->Run({Tensor::Scalar(path)}, nullptr, {}));
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::string> AddNodes(const std::string& device) {
    const std::string scope =
        absl::StrCat("_staging_", absl::Hex(std::random_device()()));
    Graph graph;
    NodeBuilder build(graph, scope);
    const auto placeholder = [&](const char* name, DType dtype) {
      Attributes attrs;
      attrs.Set("dtype", AttrValue::Type(dtype));
      return build.Value({.name = name,
                          .op = "Placeholder",
                          .attrs = attrs,
                          .device = device});
    };
    const Output path = placeholder("path", DType::kString);
    build.Add({.op = "_StageFile",
               .inputs = {path, placeholder("contents", DType::kUint8)},
               .device = device});
    build.Add({.op = "_UnstageFile", .inputs = {path}, .device = device});
    TROUPE_RETURN_IF_ERROR(build.status());
    TROUPE_RETURN_IF_ERROR(session_.Extend(ExportNodes(graph)));
    return scope;
  }

  ClientSession& session_;
  std::vector<std::pair<std::string, std::string>> staged_;  // Scope and path.
};

// A step that is run once, with the model's assets fed.
struct SetupStep {
  SetupStep(const Model& model, const std::string& target)
      : options{.target = {target}} {
    for (const Asset& asset : model.assets) {
      Feed(asset.tensor, asset.path);
      const absl::StatusOr<FileKind> kind =
          FileSystem::Local().KindOf(asset.path);
      found.Update(kind.status());
      if (kind.ok() && *kind == FileKind::kFile) files.push_back(asset.path);
    }
  }

  void Feed(const std::string& tensor, const std::string& text) {
    options.feed.push_back(tensor);
    feeds.push_back(Tensor::Scalar(text));
  }

  absl::Status Run(ClientSession& session) const {
    TROUPE_RETURN_IF_ERROR(found);
    TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<PlanHandle> plan,
                            session.Compile(options));
    FileStager stager(session);
    absl::Status status = stager.Stage(plan->remote_file_readers(), files);
    if (status.ok()) status = plan->Run(feeds, nullptr, {});
    status.Update(stager.UnstageAll());
    return status;
  }

  CallableOptions options;
  std::vector<Tensor> feeds;
  std::vector<std::string> files;
  absl::Status found;  // Of looking for the assets.
};

}  // namespace

absl::Status RestoreVariables(const Model& model, const std::string& prefix,
                              ClientSession& session) {
  if (model.restore_op.empty())
    return FailedPrecondition("the model has no saver, so it cannot restore ",
                              prefix);
  TROUPE_ASSIGN_OR_RETURN(const CheckpointReader checkpoint,
                          CheckpointReader::Open(prefix));
  TROUPE_RETURN_IF_ERROR(checkpoint.Verify());
  SetupStep restore(model, model.restore_op);
  restore.Feed(model.filename_tensor, prefix);
  for (const std::string& file : checkpoint.Files())
    restore.files.push_back(file);
  return restore.Run(session);
}

absl::Status LoadModel(const Model& model, ClientSession& session) {
  TROUPE_RETURN_IF_ERROR(session.Extend(model.meta_graph.graph_def()));
  if (!model.variables_prefix.empty() && !model.restore_op.empty()) {
    TROUPE_RETURN_IF_ERROR(
        RestoreVariables(model, model.variables_prefix, session));
  }
  return model.init_op.empty() ? absl::OkStatus()
                               : SetupStep(model, model.init_op).Run(session);
}

absl::StatusOr<const Signature*> FindSignature(
    const std::map<std::string, Signature>& signatures,
    const std::string& name) {
  if (const auto found = signatures.find(name); found != signatures.end())
    return &found->second;
  if (signatures.empty())
    return NotFound("the model has no signatures, so not '", name,
                    "'; name tensors to feed and fetch instead");
  std::vector<absl::string_view> names;
  names.reserve(signatures.size());
  for (const auto& [other, signature] : signatures) names.emplace_back(other);
  return NotFound("the model has no signature '", name, "', only ",
                  absl::StrJoin(names, ", "), SuggestNames(name, names));
}

CallableOptions OptionsOf(const Signature& signature) {
  CallableOptions options;
  for (const SignatureTensor& input : signature.inputs)
    options.feed.push_back(input.tensor);
  for (const SignatureTensor& output : signature.outputs)
    options.fetch.push_back(output.tensor);
  return options;
}

}  // namespace troupe
