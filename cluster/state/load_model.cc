#include "cluster/state/load_model.h"

#include <utility>

#include "absl/strings/str_join.h"
#include "cluster/state/checkpoint_format.h"
#include "cluster/state/constants.h"
#include "runtime/core/near_names.h"
#include "runtime/device/files/file_range.h"
#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/graph/state_kind.h"

namespace troupe {
namespace {

// A step that is run once, with the model's assets fed. Workers in other
// processes that read files in it are lent copies meanwhile.
class SetupStep {
 public:
  SetupStep(const Model& model, std::vector<std::string> targets)
      : options_{.target = std::move(targets)} {
    for (const Asset& asset : model.assets) {
      Feed(asset.tensor, Tensor::Scalar(asset.path));
      const absl::StatusOr<FileKind> kind =
          FileSystem::Local().KindOf(asset.path);
      found_.Update(kind.status());
      if (kind.ok() && *kind == FileKind::kFile) MayRead(asset.path);
    }
  }

  void Feed(const std::string& tensor, Tensor value) {
    options_.feed.push_back(tensor);
    feeds_.push_back(std::move(value));
  }

  void MayRead(const std::string& path) { files_.push_back(path); }

  absl::Status Compile(ClientSession& session) {
    TROUPE_RETURN_IF_ERROR(found_);
    TROUPE_ASSIGN_OR_RETURN(plan_, session.Compile(options_));
    return absl::OkStatus();
  }

  absl::Status Run(const StateStore& store) const {
    std::vector<StateStore::Assignment> loans;
    for (const std::string& device : plan_->remote_file_readers()) {
      for (const std::string& path : files_) {
        TROUPE_ASSIGN_OR_RETURN(const FileRange bytes, FileRange::Open(path));
        pb::NodeDef holder;
        holder.set_name(path);
        holder.set_op(kLentFileHolder);
        holder.set_device(device);
        (*holder.mutable_attr())["shared_name"].set_s(path);
        loans.push_back(
            {std::move(holder),
             {TensorSource::InFile(bytes, DType::kUint8, {bytes.size()})}});
      }
    }
    absl::Status status = store.Write(loans);
    if (status.ok()) status = plan_->Run(feeds_, nullptr, {});
    for (StateStore::Assignment& loan : loans) loan.value.clear();
    status.Update(store.Write(loans));
    return status;
  }

 private:
  CallableOptions options_;
  std::vector<Tensor> feeds_;
  std::vector<std::string> files_;
  absl::Status found_;  // Of looking for the assets.
  std::shared_ptr<PlanHandle> plan_;
};

absl::StatusOr<TensorSource> SourceOfEntry(
    const CheckpointReader& checkpoint, const pb::TracedRestore::Entry& entry) {
  return checkpoint.SourceToRestore(entry.key(), entry.slice(),
                                    DecodeType(entry.dtype()));
}

absl::StatusOr<std::vector<StateStore::Assignment>> AssignmentsOf(
    const pb::StateList& list, const std::string& prefix,
    const CheckpointReader& checkpoint) {
  std::vector<StateStore::Assignment> assignments;
  for (const pb::TracedRestore::Assignment& traced :
       list.restore().assignment()) {
    const pb::NodeDef& holder =
        list.item(static_cast<int>(traced.item())).holder();
    StateValue value;
    for (DeclaredPart& part : DeclaredPartsOf(holder)) {
      if (!traced.checks_shape()) part.shape = PartialShape();
      const auto& entry = traced.part(static_cast<int>(value.size()));
      TROUPE_ASSIGN_OR_RETURN(value.emplace_back(),
                              SourceOfEntry(checkpoint, entry));
      TROUPE_RETURN_IF_ERROR(
          CheckFits(holder.name(), part, prefix, value.back()));
    }
    assignments.push_back({holder, std::move(value)});
  }
  return assignments;
}

}  // namespace

absl::Status RestoreWithSaver(const Model& model, const std::string& prefix,
                              const CheckpointReader& checkpoint,
                              ClientSession& session) {
  if (model.restore_op.empty())
    return FailedPrecondition("the model has no saver, so it cannot restore ",
                              prefix);
  TROUPE_RETURN_IF_ERROR(checkpoint.Verify());
  const StateStore store(session);
  pb::ListStateRequest request;
  request.set_restore_op(model.restore_op);
  request.set_filename_tensor(model.filename_tensor);
  TROUPE_ASSIGN_OR_RETURN(const pb::StateList list, store.List(request));
  TROUPE_ASSIGN_OR_RETURN(const auto assignments,
                          AssignmentsOf(list, prefix, checkpoint));
  const pb::TracedRestore& trace = list.restore();
  if (trace.target().empty()) return store.Write(assignments);

  SetupStep rest(model, {trace.target().begin(), trace.target().end()});
  rest.Feed(model.filename_tensor, Tensor::Scalar(prefix));
  for (const pb::TracedRestore::Entry& entry : trace.feed()) {
    TROUPE_ASSIGN_OR_RETURN(const TensorSource source,
                            SourceOfEntry(checkpoint, entry));
    TROUPE_ASSIGN_OR_RETURN(Tensor value, source.ReadAll());
    rest.Feed(entry.tensor(), std::move(value));
  }
  for (const std::string& file : checkpoint.Files()) rest.MayRead(file);
  TROUPE_RETURN_IF_ERROR(rest.Compile(session));
  TROUPE_RETURN_IF_ERROR(store.Write(assignments));
  return rest.Run(store);
}

absl::Status LoadModel(Model model, ClientSession& session) {
  const bool has_values =
      !model.variables_prefix.empty() && !model.restore_op.empty();
  TROUPE_RETURN_IF_ERROR(
      ExtendWithConstants(std::move(*model.meta_graph.mutable_graph_def()),
                          model.constants, session, has_values));
  if (has_values) {
    TROUPE_ASSIGN_OR_RETURN(const CheckpointReader checkpoint,
                            CheckpointReader::Open(model.variables_prefix));
    TROUPE_RETURN_IF_ERROR(
        RestoreWithSaver(model, model.variables_prefix, checkpoint, session));
  }
  if (model.init_op.empty()) return absl::OkStatus();
  SetupStep init(model, {model.init_op});
  TROUPE_RETURN_IF_ERROR(init.Compile(session));
  return init.Run(StateStore(session));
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
