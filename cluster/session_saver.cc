#include "cluster/session_saver.h"

#include <utility>

#include "cluster/load_model.h"
#include "partition/session_graph.h"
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

absl::Status SessionSaver::Load(std::shared_ptr<const Model> model) {
  std::lock_guard lock(mutex_);
  TROUPE_RETURN_IF_ERROR(LoadModel(*model, session_));
  if (model->save_tensor.empty()) {
    for (StateHolder& holder :
         StateHolder::AllIn(model->meta_graph.graph_def()))
      state_.push_back({std::move(holder)});
  } else {
    model_ = std::move(model);
  }
  return absl::OkStatus();
}

absl::Status SessionSaver::Extend(pb::GraphDef graph) {
  std::vector<StateHolder> added = StateHolder::AllIn(graph);
  TROUPE_RETURN_IF_ERROR(session_.Extend(std::move(graph)));
  std::lock_guard lock(mutex_);
  for (StateHolder& holder : added) state_.push_back({std::move(holder)});
  return absl::OkStatus();
}

absl::Status SessionSaver::AddAccessNodes() {
  pb::GraphDef graph;
  graph.mutable_versions()->set_producer(kGraphVersion);
  std::vector<Access> reachable = state_;
  for (auto& [holder, reads, feeds, writer] : reachable) {
    if (!writer.empty()) continue;
    const std::string scope = absl::StrCat("_saver/", holder.node, "/");
    reads = holder.AddReader(graph, scope + "read");
    feeds = holder.AddFeeds(graph, scope + "value");
    writer = holder.AddWriter(graph, scope + "assign", feeds);
  }
  if (graph.node_size() > 0)
    TROUPE_RETURN_IF_ERROR(session_.Extend(std::move(graph)));
  state_ = std::move(reachable);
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
  std::vector<std::string> keys;
  for (const Access& access : state_) {
    reads.insert(reads.end(), access.reads.begin(), access.reads.end());
    for (const StateHolder::Part& part : access.holder.parts)
      keys.push_back(part.key);
  }
  std::vector<Tensor> values;
  if (!reads.empty())
    TROUPE_RETURN_IF_ERROR(session_.Run({}, reads, {}, &values));
  for (size_t i = 0; i < values.size(); ++i)
    TROUPE_RETURN_IF_ERROR(writer.Add(keys[i], values[i]));
  return writer.Finish();
}

absl::Status SessionSaver::Restore(const std::string& prefix) {
  std::lock_guard lock(mutex_);
  TROUPE_RETURN_IF_ERROR(AddAccessNodes());
  TROUPE_ASSIGN_OR_RETURN(const CheckpointReader checkpoint,
                          CheckpointReader::Open(prefix));
  ClientSession::NamedTensors values;
  std::vector<std::string> assignments;
  for (const Access& access : state_) {
    for (size_t i = 0; i < access.feeds.size(); ++i) {
      const StateHolder::Part& part = access.holder.parts[i];
      TROUPE_ASSIGN_OR_RETURN(Tensor value, checkpoint.Read(part.key));
      if (value.dtype() != part.dtype || !part.shape.Accepts(value.shape())) {
        return InvalidArgument("the variable '", part.key, "' is ", part.dtype,
                               part.shape, ", but ", prefix, " has ",
                               value.dtype(), value.shape());
      }
      values.emplace_back(access.feeds[i], std::move(value));
    }
    assignments.push_back(access.writer);
  }
  if (model_ != nullptr)
    TROUPE_RETURN_IF_ERROR(RestoreVariables(*model_, prefix, session_));
  return assignments.empty() ? absl::OkStatus()
                             : session_.Run(values, {}, assignments, nullptr);
}

}  // namespace troupe
