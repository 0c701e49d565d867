#include "cluster/training/job_state.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "absl/strings/strip.h"

namespace troupe {
namespace {

// The kinds of key in a checkpoint, beside the variables.
constexpr char kOutputs[] = "outputs/";
constexpr char kSettings[] = "set/";
constexpr char kStreams[] = "random_streams/";

// Every stage is given all of its replica's streams, and only the one that
// draws from a stream moves it on. So of those of one name, the furthest
// counts.
absl::StatusOr<TensorSource> MergeStreams(
    const std::vector<TensorSource>& lists) {
  if (lists.size() == 1) return lists[0];
  constexpr size_t kKeyBytes = 8;
  constexpr size_t kNameStart = 24;
  const auto counter_of = [](const std::string& entry) {
    std::array<uint64_t, 2> halves;
    std::memcpy(halves.data(), entry.data() + kKeyBytes, sizeof(halves));
    return std::pair(halves[1], halves[0]);
  };
  std::map<std::string, std::string> furthest;
  for (const TensorSource& list : lists) {
    TROUPE_ASSIGN_OR_RETURN(const Tensor entries, list.ReadAll());
    if (entries.dtype() != DType::kString)
      return DataLoss("random streams are kept as strings");
    for (const std::string& entry : entries.flat<std::string>()) {
      if (entry.size() < kNameStart)
        return DataLoss("a random stream's state is cut short");
      std::string& kept =
          furthest.try_emplace(entry.substr(kNameStart), entry).first->second;
      if (counter_of(entry) > counter_of(kept)) kept = entry;
    }
  }
  std::vector<std::string> merged;
  merged.reserve(furthest.size());
  for (auto& [name, entry] : furthest) merged.push_back(std::move(entry));
  return TensorSource::Of(Tensor::Vector(merged));
}

bool IsHeldBy(const NamedState& state, const std::string& node) {
  return state.item.holder().name() == node ||
         std::ranges::count(state.names, node) > 0;
}

}  // namespace

std::vector<pb::NodeDef> JobState::StreamHolders() const {
  std::vector<pb::NodeDef> holders;
  for (const StreamGroup& group : graph_.stream_groups) {
    for (const std::string& device : group.devices)
      holders.push_back(RandomStreamsOn(device));
  }
  return holders;
}

absl::StatusOr<CapturedState> JobState::Capture() const {
  std::vector<pb::NodeDef> holders;
  for (const Item& item : items_) holders.push_back(item.state.item.holder());
  for (pb::NodeDef& holder : StreamHolders())
    holders.push_back(std::move(holder));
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
  size_t next = items_.size();
  for (const StreamGroup& group : graph_.stream_groups) {
    std::vector<TensorSource> of_devices;
    for (size_t device = 0; device < group.devices.size(); ++device)
      of_devices.push_back(now.values[next++][0]);
    TROUPE_ASSIGN_OR_RETURN(const TensorSource streams,
                            MergeStreams(of_devices));
    for (const int list : group.lists)
      tensors[absl::StrCat(kStreams, list)] = streams;
  }
  for (const auto& [name, value] : outputs)
    tensors[kOutputs + name] = TensorSource::Of(value);
  for (const Setting& setting : graph_.settings)
    tensors[kSettings + setting.variable] =
        TensorSource::Of(Tensor::Scalar(setting.number));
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
  for (const StreamGroup& group : graph_.stream_groups) {
    std::vector<TensorSource> lists;
    for (const int list : saved.contains(absl::StrCat(kStreams, group.lists[0]))
                              ? group.lists
                              : group.first_lists) {
      if (const auto found = saved.find(absl::StrCat(kStreams, list));
          found != saved.end())
        lists.push_back(found->second);
    }
    if (lists.empty()) continue;
    TROUPE_ASSIGN_OR_RETURN(const TensorSource streams, MergeStreams(lists));
    for (const std::string& device : group.devices)
      assignments.push_back({RandomStreamsOn(device), {streams}});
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

absl::StatusOr<std::vector<Setting>> JobState::ApplySettings(
    const JobCheckpoint* resumed) const {
  std::vector<Setting> applied;
  std::vector<StateStore::Assignment> assignments;
  for (const Setting& setting : graph_.settings) {
    if (const std::string key = kSettings + setting.variable;
        resumed != nullptr && resumed->tensors.contains(key)) {
      TROUPE_ASSIGN_OR_RETURN(const Tensor before,
                              resumed->tensors.at(key).ReadAll());
      if (before.dtype() == DType::kDouble && before.size() == 1 &&
          before.scalar<double>() == setting.number)
        continue;
    }
    const auto item = std::ranges::find_if(items_, [&](const Item& each) {
      return IsHeldBy(each.state, setting.variable);
    });
    if (item == items_.end())
      return BlameField("set", Unimplemented("the variable '", setting.variable,
                                             "' cannot be reached"));
    assignments.push_back(
        {item->state.item.holder(), {TensorSource::Of(setting.value)}});
    applied.push_back(setting);
  }
  TROUPE_RETURN_IF_ERROR(store_.Write(assignments));
  return applied;
}

absl::Status JobState::Undoing(
    absl::FunctionRef<absl::Status()> validate) const {
  std::vector<pb::NodeDef> holders = StreamHolders();
  for (const Item& item : items_) {
    if (std::ranges::any_of(graph_.changed_by_validation,
                            [&](const pb::NodeDef& changed) {
                              return IsHeldBy(item.state, changed.name());
                            }))
      holders.push_back(item.state.item.holder());
  }
  std::vector<StateStore::Assignment> before;
  {
    TROUPE_ASSIGN_OR_RETURN(const CapturedState captured,
                            store_.Capture(holders));
    for (size_t i = 0; i < holders.size(); ++i) {
      StateValue copy;
      for (const TensorSource& part : captured.values[i]) {
        TROUPE_ASSIGN_OR_RETURN(const Tensor whole, part.ReadAll());
        copy.push_back(TensorSource::Of(whole));
      }
      if (!copy.empty()) before.push_back({holders[i], std::move(copy)});
    }
  }
  TROUPE_RETURN_IF_ERROR(validate());
  return store_.Write(before);
}

}  // namespace troupe
