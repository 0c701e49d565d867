#include "cluster/training/job_state.h"

#include <algorithm>
#include <utility>

#include "absl/strings/strip.h"

namespace troupe {
namespace {

// The kinds of key in a checkpoint, beside the variables.
constexpr char kOutputs[] = "outputs/";
constexpr char kStreams[] = "random_streams/";

}  // namespace

absl::StatusOr<CapturedState> JobState::Capture() const {
  std::vector<pb::NodeDef> holders;
  for (const Item& item : items_) holders.push_back(item.state.item.holder());
  for (const std::string& device : graph_.training_devices)
    holders.push_back(RandomStreamsOn(device));
  return store_.Capture(holders, /*check_finite=*/true);
}

absl::Status JobState::Prepare() {
  TROUPE_ASSIGN_OR_RETURN(const pb::StateList list, store_.List());
  for (NamedState& state : NameState(list)) {
    if (state.HasStorableTypes()) items_.push_back({std::move(state)});
  }
  if (items_.empty())
    return BlameField("model",
                      FailedPrecondition("it has no variables to train"));
  // Checkpoints are written in this order.
  std::ranges::sort(items_, {},
                    [](const Item& item) { return item.state.names[0]; });
  TROUPE_ASSIGN_OR_RETURN(const CapturedState initial, Capture());
  bool needs_values = false;
  bool has_values = false;
  for (size_t i = 0; i < items_.size(); ++i) {
    Item& item = items_[i];
    item.started_with_value = !initial.values[i].empty();
    if (item.state.is_table()) continue;
    item.started_finite = item.started_with_value && initial.is_finite[i];
    needs_values |= item.state.is_required;
    has_values |= item.started_with_value;
  }
  if (has_values || !needs_values) return absl::OkStatus();
  return BlameField("model", FailedPrecondition(
                                 "its variables have no values; name the node "
                                 "that gives them some, as in init: \"init\""));
}

absl::StatusOr<JobState::Taken> JobState::Take(
    int64_t step, const JobOutputs& outputs) const {
  TROUPE_ASSIGN_OR_RETURN(CapturedState now, Capture());
  Taken taken = {{step}, std::move(now.steps_may_run)};
  std::map<std::string, TensorSource>& tensors = taken.checkpoint.tensors;
  for (size_t i = 0; i < items_.size(); ++i) {
    const NamedState& state = items_[i].state;
    if (items_[i].started_finite && !now.is_finite[i])
      return FailedPrecondition(
          "the variable '", state.names[0], "' became NaN or infinite by step ",
          step,
          "; lower the learning rate, or look for bad values in the data");
    for (const std::string& name : state.names) {
      for (size_t part = 0; part < now.values[i].size(); ++part)
        tensors[kJobVariables + name + state.parts[part].suffix] =
            now.values[i][part];
    }
  }
  for (size_t device = 0; device < graph_.training_devices.size(); ++device)
    tensors[absl::StrCat(kStreams, device)] =
        now.values[items_.size() + device][0];
  for (const auto& [name, value] : outputs)
    tensors[kOutputs + name] = TensorSource::Of(value);
  return taken;
}

absl::StatusOr<JobOutputs> JobState::Restore(
    const JobCheckpoint& checkpoint) const {
  const std::map<std::string, TensorSource>& saved = checkpoint.tensors;
  const std::string source =
      absl::StrCat("the checkpoint of step ", checkpoint.step);
  std::vector<StateStore::Assignment> assignments;
  for (const Item& item : items_) {
    const NamedState& state = item.state;
    const std::string& name = state.names[0];
    if (!(item.started_with_value && state.is_required) &&
        !saved.contains(kJobVariables + name + state.parts[0].suffix))
      continue;
    StateValue value;
    for (const DeclaredPart& part : state.parts) {
      const auto found = saved.find(kJobVariables + name + part.suffix);
      if (found == saved.end())
        return FailedPrecondition(source, " lacks the variable '", name,
                                  part.suffix,
                                  "'; has the job's init changed?");
      // A step may have given the variable another shape than it declares.
      TROUPE_RETURN_IF_ERROR(
          CheckFits(name, {part.suffix, part.dtype}, source, found->second));
      value.push_back(found->second);
    }
    assignments.push_back({state.item.holder(), std::move(value)});
  }
  // A replica that is new starts its own streams from their seeds, and takes
  // from replica 0 those that all must have alike.
  for (size_t device = 0; device < graph_.training_devices.size(); ++device) {
    auto places = saved.find(absl::StrCat(kStreams, device));
    if (places == saved.end())
      places = saved.find(
          absl::StrCat(kStreams, device % graph_.replication.devices_each));
    if (places != saved.end())
      assignments.push_back(
          {RandomStreamsOn(graph_.training_devices[device]), {places->second}});
  }
  TROUPE_RETURN_IF_ERROR(store_.Write(assignments));
  JobOutputs outputs;
  for (const auto& [key, tensor] : saved) {
    if (!key.starts_with(kOutputs) || tensor.dtype != DType::kDouble) continue;
    TROUPE_ASSIGN_OR_RETURN(
        outputs[std::string(absl::StripPrefix(key, kOutputs))],
        tensor.ReadAll());
  }
  return outputs;
}

}  // namespace troupe
