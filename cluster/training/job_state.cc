#include "cluster/training/job_state.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/strip.h"
#include "cluster/training/trained_model.h"
#include "runtime/graph/codec/export.h"

namespace troupe {
namespace {

// The kinds of key in a snapshot, beside the variables.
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

}  // namespace

absl::Status JobState::Prepare() {
  pb::GraphDef nodes;
  nodes.mutable_versions()->set_producer(kGraphVersion);
  for (const StateHolder& holder : graph_.holders) {
    const std::string scope = absl::StrCat("troupe_state/", state_.size(), "/");
    Access& access = state_.emplace_back();
    access.has_value = holder.is_table();
    if (!holder.is_table())
      access.probe = holder.AddProbe(nodes, scope + "probe");
    access.reads = holder.AddReader(nodes, scope + "read");
    access.feeds = holder.AddFeeds(nodes, scope + "value");
    access.writer = holder.AddWriter(nodes, scope + "assign", access.feeds);
    access.holder = holder;
  }
  if (state_.empty())
    return BlameField("model",
                      FailedPrecondition("it has no variables to train"));
  TROUPE_RETURN_IF_ERROR(session_.Extend(std::move(nodes)));
  TROUPE_ASSIGN_OR_RETURN(Snapshot initial, Take(0, {}));
  bool has_variables = false;
  bool has_values = false;
  for (const Access& access : state_) {
    if (access.holder.is_table()) continue;
    has_variables = true;
    if (!access.has_value) continue;
    has_values = true;
    if (const std::string key = kJobVariables + access.holder.node;
        IsFinite(initial.tensors[key]))
      started_finite_.insert(key);
  }
  if (has_values || !has_variables) return absl::OkStatus();
  return BlameField("model", FailedPrecondition(
                                 "its variables have no values; name the node "
                                 "that gives them some, as in init: \"init\""));
}

// A step may be the first to assign a variable.
absl::Status JobState::LookForValues() {
  std::vector<std::string> probes;
  for (const Access& access : state_) {
    if (!access.has_value) probes.push_back(access.probe);
  }
  if (probes.empty()) return absl::OkStatus();
  std::vector<Tensor> answers;
  TROUPE_RETURN_IF_ERROR(session_.Run({}, probes, {}, &answers));
  auto answer = answers.begin();
  for (Access& access : state_) {
    if (!access.has_value) access.has_value = (answer++)->scalar<bool>();
  }
  return absl::OkStatus();
}

absl::StatusOr<Snapshot> JobState::Take(int64_t step,
                                        const JobOutputs& outputs) {
  TROUPE_RETURN_IF_ERROR(LookForValues());
  std::vector<std::string> fetches;
  std::vector<std::string> keys;
  for (const Access& access : state_) {
    if (!access.has_value) continue;
    fetches.insert(fetches.end(), access.reads.begin(), access.reads.end());
    for (const StateHolder::Part& part : access.holder.parts)
      keys.push_back(kJobVariables + part.key);
  }
  for (size_t device = 0; device < graph_.streams.size(); ++device) {
    fetches.push_back(graph_.streams[device].read);
    keys.push_back(absl::StrCat(kStreams, device));
  }
  std::vector<Tensor> values;
  TROUPE_RETURN_IF_ERROR(session_.Run({}, fetches, {}, &values));
  Snapshot snapshot = {step};
  for (size_t i = 0; i < values.size(); ++i)
    snapshot.tensors[keys[i]] = std::move(values[i]);
  for (const auto& [name, value] : outputs)
    snapshot.tensors[kOutputs + name] = value;
  return snapshot;
}

absl::StatusOr<JobOutputs> JobState::Restore(const Snapshot& snapshot) const {
  const std::map<std::string, Tensor>& saved = snapshot.tensors;
  ClientSession::NamedTensors feeds;
  std::vector<std::string> targets;
  for (const Access& access : state_) {
    const std::vector<StateHolder::Part>& parts = access.holder.parts;
    if (!access.has_value && !saved.contains(kJobVariables + parts[0].key))
      continue;
    for (size_t i = 0; i < parts.size(); ++i) {
      const auto value = saved.find(kJobVariables + parts[i].key);
      if (value == saved.end())
        return FailedPrecondition("the checkpoint of step ", snapshot.step,
                                  " lacks the variable '", parts[i].key,
                                  "'; has the job's init changed?");
      feeds.emplace_back(access.feeds[i], value->second);
    }
    targets.push_back(access.writer);
  }
  TROUPE_RETURN_IF_ERROR(session_.Run(feeds, {}, targets, nullptr));
  // A replica that is new starts its own streams from their seeds, and takes
  // from replica 0 those that all must have alike.
  for (size_t device = 0; device < graph_.streams.size(); ++device) {
    const JobStreams& streams = graph_.streams[device];
    auto places = saved.find(absl::StrCat(kStreams, device));
    if (places == saved.end())
      places = saved.find(
          absl::StrCat(kStreams, device % graph_.replication.devices_each));
    if (places != saved.end())
      TROUPE_RETURN_IF_ERROR(session_.Run({{streams.new_value, places->second}},
                                          {}, {streams.assign}, nullptr));
  }
  JobOutputs outputs;
  for (const auto& [key, tensor] : saved) {
    if (key.starts_with(kOutputs) && tensor.dtype() == DType::kDouble)
      outputs[std::string(absl::StripPrefix(key, kOutputs))] = tensor;
  }
  return outputs;
}

absl::Status JobState::CheckFinite(const Snapshot& snapshot) const {
  for (const auto& [key, tensor] : snapshot.tensors) {
    if (started_finite_.contains(key) && !IsFinite(tensor))
      return FailedPrecondition(
          "the variable '", absl::StripPrefix(key, kJobVariables),
          "' became NaN or infinite by step ", snapshot.step,
          "; lower the learning rate, or look for bad values in the data");
  }
  return absl::OkStatus();
}

absl::Status JobState::WriteModel(const std::string& folder) {
  if (HasOwnSaver(graph_.model))
    return WriteWithOwnSaver(graph_, session_, folder);
  TROUPE_ASSIGN_OR_RETURN(Snapshot snapshot, Take(0, {}));
  std::vector<StateHolder> holders;
  std::map<std::string, Tensor> values;
  for (const Access& access : state_) {
    if (!access.has_value) continue;
    holders.push_back(access.holder);
    for (const StateHolder::Part& part : access.holder.parts)
      values[part.key] = std::move(snapshot.tensors[kJobVariables + part.key]);
  }
  return WriteWithNewSaver(graph_, holders, values, folder);
}

}  // namespace troupe
