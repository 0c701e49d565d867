#include "cluster/state/checkpoint_format.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "runtime/graph/codec/attr_proto.h"
#include "runtime/graph/state_kind.h"

namespace troupe {
namespace {

absl::Status HasNoValue(const pb::NodeDef& holder) {
  return FailedPrecondition(
      "the ", IsTable(StateKindOf(holder.op())) ? "table '" : "variable '",
      holder.name(),
      "' is uninitialized; run its initializer or restore a checkpoint first");
}

// The keys and the slices of `save`, and then the values that it computes.
absl::StatusOr<std::vector<Tensor>> ComputeInputs(const pb::TracedSave& save,
                                                  ClientSession& session) {
  std::vector<std::string> fetches = {save.keys(), save.slices()};
  for (const pb::TracedSave::Value& value : save.value()) {
    if (!value.tensor().empty()) fetches.push_back(value.tensor());
  }
  std::vector<Tensor> inputs;
  TROUPE_RETURN_IF_ERROR(session.Run({}, fetches, {}, &inputs));
  if (inputs[0].size() != save.value_size() ||
      inputs[1].size() != save.value_size())
    return InvalidArgument(
        "node '", save.node(),
        "' (SaveV2) needs a name and a slice for each tensor");
  return inputs;
}

// `values` are by their items' indexes in `list`.
absl::Status AddSaved(const pb::TracedSave& save, const pb::StateList& list,
                      const std::map<int, StateValue>& values,
                      ClientSession& session, CheckpointWriter& writer) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Tensor> inputs,
                          ComputeInputs(save, session));
  auto computed = inputs.begin() + 2;
  for (int i = 0; i < save.value_size(); ++i) {
    const pb::TracedSave::Value& value = save.value(i);
    const int item = static_cast<int>(value.item());
    if (value.tensor().empty() && value.part() >= values.at(item).size())
      return HasNoValue(list.item(item).holder());
    const TensorSource source = value.tensor().empty()
                                    ? values.at(item)[value.part()]
                                    : TensorSource::Of(*computed++);
    TROUPE_ASSIGN_OR_RETURN(
        const TensorSlice slice,
        TensorSlice::ParseOrWhole(inputs[1].data<std::string>()[i],
                                  source.shape));
    TROUPE_RETURN_IF_ERROR(
        writer.AddSlice(inputs[0].data<std::string>()[i], slice, source));
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<DeclaredPart> DeclaredPartsOf(const pb::NodeDef& holder) {
  // The master encoded these attributes, so they decode.
  const Attributes attrs = DecodeAttrs(holder.attr()).value_or(Attributes());
  if (IsTable(StateKindOf(holder.op())))
    return {{"-keys", attrs.Type("key_dtype")},
            {"-values", attrs.Type("value_dtype")}};
  PartialShape shape = attrs.Shape("shape");
  // The oldest op writes an unknown shape as that of a scalar.
  if (holder.op() == "Variable" && shape.rank() == 0) shape = PartialShape();
  return {{"", attrs.Type("dtype"), std::move(shape)}};
}

bool NamedState::HasStorableTypes() const {
  return std::ranges::all_of(parts, [](const DeclaredPart& part) {
    return IsPlain(part.dtype) || part.dtype == DType::kString;
  });
}

std::vector<NamedState> NameState(const pb::StateList& list) {
  std::vector<NamedState> named;
  std::set<std::string> in_bodies;
  for (int index = 0; index < list.item_size(); ++index) {
    const pb::StateItem& item = list.item(index);
    const StateKind kind = StateKindOf(item.holder().op());
    if (!IsVariable(kind) && kind != StateKind::kMutableTable) continue;
    std::vector<std::string> names = {item.holder().name()};
    if (item.origin() == pb::StateItem::BODY) {
      names[0] = "_saver/" + names[0];
      // Each device that runs the body has its own.
      if (!in_bodies.insert(names[0]).second)
        absl::StrAppend(&names[0], "@", item.holder().device());
    }
    names.insert(names.end(), item.other_name().begin(),
                 item.other_name().end());
    named.push_back({index, item, std::move(names),
                     DeclaredPartsOf(item.holder()),
                     item.origin() == pb::StateItem::GRAPH});
  }
  return named;
}

absl::StatusOr<std::vector<NamedState>> SaveState(ClientSession& session,
                                                  const pb::StateList& list,
                                                  std::vector<NamedState> named,
                                                  CheckpointWriter& writer) {
  std::map<int, StateValue> values;
  std::vector<int> indexes;
  std::vector<pb::NodeDef> holders;
  const auto want = [&](int index) {
    if (!values.try_emplace(index).second) return;
    indexes.push_back(index);
    holders.push_back(list.item(index).holder());
  };
  for (const pb::TracedSave& save : list.save()) {
    for (const pb::TracedSave::Value& value : save.value()) {
      if (value.tensor().empty()) want(static_cast<int>(value.item()));
    }
  }
  // The saver has a key for these already.
  std::erase_if(named, [&](const NamedState& state) {
    return !state.is_required && values.contains(state.index);
  });
  for (const NamedState& state : named) {
    if (!state.item.obstacle().empty())
      return Unimplemented("the state of the node '",
                           state.item.holder().name(), "' cannot be saved, as ",
                           state.item.obstacle());
    want(state.index);
  }
  TROUPE_ASSIGN_OR_RETURN(CapturedState captured,
                          StateStore(session).Capture(holders));
  for (size_t i = 0; i < indexes.size(); ++i)
    values[indexes[i]] = std::move(captured.values[i]);
  for (const NamedState& state : named) {
    if (state.is_required && values[state.index].empty())
      return HasNoValue(state.item.holder());
  }
  std::erase_if(named, [&](const NamedState& state) {
    return values[state.index].empty();
  });

  for (const pb::TracedSave& save : list.save())
    TROUPE_RETURN_IF_ERROR(AddSaved(save, list, values, session, writer));
  for (const NamedState& state : named) {
    for (const std::string& name : state.names) {
      for (size_t i = 0; i < state.parts.size(); ++i)
        TROUPE_RETURN_IF_ERROR(
            writer.Add(name + state.parts[i].suffix, values[state.index][i]));
    }
  }
  return named;
}

absl::Status CheckFits(const std::string& name, const DeclaredPart& part,
                       const std::string& prefix, const TensorSource& saved) {
  if (saved.dtype == part.dtype && part.shape.Accepts(saved.shape))
    return absl::OkStatus();
  return InvalidArgument("the variable '", name, part.suffix, "' is ",
                         part.dtype, part.shape, ", but ", prefix, " has ",
                         saved.dtype, saved.shape);
}

}  // namespace troupe
