#include "cluster/state/session_saver.h"

#include <algorithm>
#include <set>
#include <utility>

#include "cluster/state/load_model.h"
#include "partition/session_graph.h"
#include "runtime/graph/codec/export.h"
#include "runtime/graph/codec/import.h"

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

// The holders in the calls that the master inlines, under the names that they
// get there. There are none if `def` cannot be imported by itself.
std::vector<StateHolder> HoldersInCalls(const pb::GraphDef& def) {
  const auto has_holder = [](const pb::FunctionDef& function) {
    return std::ranges::any_of(function.node_def(),
                               [](const pb::NodeDef& node) {
                                 return StateHolder::Of(node).has_value();
                               });
  };
  Graph graph;
  if (std::ranges::none_of(def.library().function(), has_holder) ||
      !ExtendGraph(def, graph).ok())
    return {};
  const int first_inlined = graph.size();
  if (!InlineCalls(graph, 0, nullptr).ok()) return {};
  return StateHolder::AllIn(ExportNodes(graph, first_inlined));
}

absl::StatusOr<Tensor> ReadPart(const CheckpointReader& checkpoint,
                                const std::string& prefix,
                                const std::string& key,
                                const StateHolder::Part& part) {
  TROUPE_ASSIGN_OR_RETURN(Tensor value, checkpoint.Read(key));
  if (value.dtype() == part.dtype && part.shape.Accepts(value.shape()))
    return value;
  return InvalidArgument("the variable '", part.key, "' is ", part.dtype,
                         part.shape, ", but ", prefix, " has ", value.dtype(),
                         value.shape());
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

std::vector<SessionSaver::Access> SessionSaver::StateIn(
    const pb::GraphDef& graph) {
  std::vector<Access> state;
  std::set<std::string> resources;
  for (StateHolder& holder : StateHolder::AllIn(graph)) {
    resources.insert(holder.resource);
    state.push_back({std::move(holder)});
  }
  for (StateHolder& holder : HoldersInCalls(graph)) {
    if (!resources.contains(holder.resource))
      state.push_back({.holder = std::move(holder), .is_optional = true});
  }
  return state;
}

absl::Status SessionSaver::Load(std::shared_ptr<const Model> model) {
  std::lock_guard lock(mutex_);
  TROUPE_RETURN_IF_ERROR(LoadModel(*model, session_));
  const bool has_saver = !model->save_tensor.empty();
  for (Access& access : StateIn(model->meta_graph.graph_def())) {
    access.has_saver = has_saver;
    state_.push_back(std::move(access));
  }
  if (has_saver) model_ = std::move(model);
  return absl::OkStatus();
}

absl::Status SessionSaver::Extend(pb::GraphDef graph) {
  std::vector<Access> added = StateIn(graph);
  return AddGraph(std::move(graph), std::move(added));
}

absl::Status SessionSaver::Extend(pb::GraphDef graph,
                                  const std::vector<pb::NodeDef>& state) {
  // The graph may also have variables that only a fed tensor depends on. Those
  // are no part of the snapshot's state, and never get a value from it.
  std::set<std::string> listed;
  for (const pb::NodeDef& node : state) {
    if (const std::optional<StateHolder> holder = StateHolder::Of(node))
      listed.insert(holder->resource);
  }
  std::vector<Access> added;
  std::set<std::string> named;
  for (StateHolder& holder : StateHolder::AllIn(graph)) {
    named.insert(holder.resource);
    const bool is_optional = !listed.contains(holder.resource);
    added.push_back({std::move(holder), is_optional});
  }
  for (const pb::NodeDef& node : state) {
    std::optional<StateHolder> holder = StateHolder::Of(node);
    if (!holder || named.contains(holder->resource)) continue;
    pb::NodeDef stand_in = node;
    holder->node = "_saver/" + node.name();
    stand_in.set_name(holder->node);
    added.push_back({.holder = *std::move(holder),
                     .is_optional = true,
                     .stand_in = std::move(stand_in)});
  }
  return AddGraph(std::move(graph), std::move(added));
}

absl::Status SessionSaver::AddGraph(pb::GraphDef graph,
                                    std::vector<Access> added) {
  TROUPE_RETURN_IF_ERROR(session_.Extend(std::move(graph)));
  std::lock_guard lock(mutex_);
  for (Access& access : added) {
    // Two snapshots may use one function.
    const auto is_same = [&](const Access& other) {
      return other.holder.node == access.holder.node;
    };
    if (!access.stand_in || std::ranges::none_of(state_, is_same))
      state_.push_back(std::move(access));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<const SessionSaver::Access*>> SessionSaver::Reach(
    bool for_job) {
  pb::GraphDef graph;
  graph.mutable_versions()->set_producer(kGraphVersion);
  std::vector<Access> state = state_;
  std::vector<const Access*> reached;
  for (Access& access : state) {
    const StateHolder& holder = access.holder;
    if (for_job ? !holder.CanBeSaved() : access.has_saver) continue;
    reached.push_back(&access);
    if (!access.writer.empty()) continue;
    const std::string scope = absl::StrCat("_saver/", holder.node, "/");
    if (access.stand_in) *graph.add_node() = *access.stand_in;
    if (!holder.is_table())
      access.probe = holder.AddProbe(graph, scope + "probe");
    access.reads = holder.AddReader(graph, scope + "read");
    access.feeds = holder.AddFeeds(graph, scope + "value");
    access.writer = holder.AddWriter(graph, scope + "assign", access.feeds);
  }
  if (graph.node_size() > 0)
    TROUPE_RETURN_IF_ERROR(session_.Extend(std::move(graph)));
  state_.swap(state);  // Pointers to the elements stay good.
  return reached;
}

absl::StatusOr<std::vector<const SessionSaver::Access*>>
SessionSaver::ThoseWithValues(const std::vector<const Access*>& state) {
  std::vector<std::string> probes;
  for (const Access* access : state) {
    if (!access->probe.empty()) probes.push_back(access->probe);
  }
  std::vector<Tensor> answers;
  if (!probes.empty())
    TROUPE_RETURN_IF_ERROR(session_.Run({}, probes, {}, &answers));
  auto answer = answers.begin();
  std::vector<const Access*> found;
  for (const Access* access : state) {
    if (access->probe.empty() || (answer++)->scalar<bool>())
      found.push_back(access);
  }
  return found;
}

absl::Status SessionSaver::Save(const std::string& prefix) {
  std::lock_guard lock(mutex_);
  TROUPE_ASSIGN_OR_RETURN(const auto reached, Reach(/*for_job=*/false));
  std::vector<const Access*> required;
  std::vector<const Access*> optional;
  for (const Access* access : reached)
    (access->is_optional ? optional : required).push_back(access);
  TROUPE_ASSIGN_OR_RETURN(auto saved, ThoseWithValues(optional));
  saved.insert(saved.begin(), required.begin(), required.end());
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
  for (const Access* access : saved) {
    reads.insert(reads.end(), access->reads.begin(), access->reads.end());
    for (const StateHolder::Part& part : access->holder.parts)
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
  TROUPE_ASSIGN_OR_RETURN(const CheckpointReader checkpoint,
                          CheckpointReader::Open(prefix));
  std::set<std::string> keys;
  for (CheckpointTensor& saved : checkpoint.List())
    keys.insert(std::move(saved.name));
  // A session's own variable may have that name.
  const bool is_job = keys.contains(kJobHeaderKey) &&
                      std::ranges::none_of(state_, [](const Access& access) {
                        return access.holder.node == kJobHeaderKey;
                      });
  const std::string scope = is_job ? kJobVariables : "";
  TROUPE_ASSIGN_OR_RETURN(const auto reached, Reach(is_job));
  ClientSession::NamedTensors values;
  std::vector<std::string> assignments;
  std::vector<const Access*> missing;
  for (const Access* access : reached) {
    const std::vector<StateHolder::Part>& parts = access->holder.parts;
    if (!keys.contains(scope + parts[0].key)) {
      if (!access->is_optional) missing.push_back(access);
      continue;
    }
    for (size_t i = 0; i < parts.size(); ++i) {
      TROUPE_ASSIGN_OR_RETURN(
          Tensor value,
          ReadPart(checkpoint, prefix, scope + parts[i].key, parts[i]));
      values.emplace_back(access->feeds[i], std::move(value));
    }
    assignments.push_back(access->writer);
  }
  // A job leaves out the variables that have no value. That is no loss if they
  // have none here either.
  if (is_job && !assignments.empty()) {
    TROUPE_ASSIGN_OR_RETURN(missing, ThoseWithValues(missing));
  }
  if (!missing.empty())
    return checkpoint.Find(scope + missing[0]->holder.parts[0].key).status();
  if (is_job && assignments.empty())
    return NotFound("the job's checkpoint ", prefix,
                    " has none of this session's variables");
  if (model_ != nullptr && !is_job)
    TROUPE_RETURN_IF_ERROR(RestoreVariables(*model_, prefix, session_));
  return assignments.empty() ? absl::OkStatus()
                             : session_.Run(values, {}, assignments, nullptr);
}

}  // namespace troupe
