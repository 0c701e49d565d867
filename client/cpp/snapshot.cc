#include "client/cpp/snapshot.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "actors/client/client.h"
#include "cluster/state/constants.h"
#include "cluster/state/divided_value.h"
#include "partition/place/device_name.h"
#include "proto/snapshot.pb.h"
#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/graph/state_kind.h"
#include "runtime/io/crc32c.h"

namespace troupe {
namespace {

constexpr char kMagic[] = "troupe snapshot";
constexpr uint32_t kVersion = 1;
constexpr size_t kMaxBytes = std::numeric_limits<int>::max();

// The checksum field that follows `bytes`.
std::string Trailer(absl::string_view bytes) {
  pb::Snapshot trailer;
  trailer.set_checksum(Crc32c().Add(bytes).Masked());
  return trailer.SerializeAsString();
}

// `snapshot` has all but its state, which is `holders` and their `values`.
absl::StatusOr<std::string> Encode(pb::Snapshot snapshot,
                                   const LargeConstants& constants,
                                   const std::vector<pb::NodeDef>& holders,
                                   const std::vector<StateValue>& values) {
  using State = pb::Snapshot::State;
  snapshot.set_magic(kMagic);
  snapshot.set_version(kVersion);
  TROUPE_ASSIGN_OR_RETURN(MessagePieces body,
                          MessagePieces::WithConstants(snapshot, constants));
  snapshot.Clear();
  for (size_t i = 0; i < holders.size(); ++i) {
    MessagePieces state;
    state.AddField(State::kHolderFieldNumber,
                   MessagePieces(holders[i].SerializeAsString()));
    for (const TensorSource& part : values[i]) {
      TROUPE_ASSIGN_OR_RETURN(MessagePieces value,
                              MessagePieces::OfTensor(part));
      state.AddField(State::kValueFieldNumber, std::move(value));
    }
    body.AddField(pb::Snapshot::kStateFieldNumber, std::move(state));
  }
  const size_t size = body.size() + Trailer("").size();
  if (size > kMaxBytes)
    return ResourceExhausted(
        "a snapshot may be at most 2 GiB, and this would be ", size,
        " bytes; take it without variables, and save those in a checkpoint");
  std::string bytes;
  bytes.reserve(size);
  TROUPE_RETURN_IF_ERROR(body.ForEachPiece([&](absl::string_view piece) {
    bytes.append(piece.data(), piece.size());
    return absl::OkStatus();
  }));
  bytes += Trailer(bytes);
  return bytes;
}

// `constants` become views of `bytes`.
absl::StatusOr<pb::Snapshot> Decode(absl::string_view bytes,
                                    LargeConstants& constants) {
  pb::Snapshot snapshot;
  snapshot.set_magic(kMagic);
  if (!absl::StartsWith(bytes, snapshot.SerializeAsString()) ||
      bytes.size() > kMaxBytes)
    return InvalidArgument("the bytes are not the snapshot of a callable");
  const absl::string_view body =
      bytes.substr(0, bytes.size() - Trailer("").size());
  if (!absl::EndsWith(bytes, Trailer(body)))
    return DataLoss(
        "the snapshot is damaged or cut short: its checksum does not match");
  TROUPE_ASSIGN_OR_RETURN(const bool parsed,
                          ParseSettingAside(FileRange(body), SetAside::kOfGraph,
                                            snapshot, constants));
  if (snapshot.version() > kVersion)
    return Unimplemented("the snapshot has format version ", snapshot.version(),
                         ", and this Troupe reads up to ", kVersion,
                         "; use a newer Troupe");
  if (!parsed || snapshot.version() == 0 ||
      snapshot.parameter_name_size() != snapshot.options().feed_size() ||
      snapshot.result_name_size() != snapshot.options().fetch_size())
    return DataLoss("the snapshot is damaged: its parts do not fit together");
  return snapshot;
}

void AddFunctionNames(
    const google::protobuf::Map<std::string, pb::AttrValue>& attrs,
    std::vector<std::string>& names) {
  const auto add = [&](const pb::NameAttrList& function) {
    names.push_back(function.name());
    AddFunctionNames(function.attr(), names);
  };
  for (const auto& [name, value] : attrs) {
    if (value.has_func()) add(value.func());
    for (const pb::NameAttrList& function : value.list().func()) add(function);
  }
}

// Keeps the functions that the nodes need. A body that was not inlined runs
// wholly on its caller's device, so its own requests are dropped.
void TrimLibrary(pb::GraphDef& graph) {
  std::map<std::string, pb::FunctionDef> unused;
  for (pb::FunctionDef& function :
       *graph.mutable_library()->mutable_function()) {
    const std::string name = function.signature().name();
    unused[name] = std::move(function);
  }
  graph.clear_library();
  std::vector<std::string> wanted;
  const auto visit = [&](const pb::NodeDef& node) {
    wanted.push_back(node.op());
    AddFunctionNames(node.attr(), wanted);
  };
  for (const pb::NodeDef& node : graph.node()) visit(node);
  while (!wanted.empty()) {
    auto function = unused.extract(wanted.back());
    wanted.pop_back();
    if (function.empty()) continue;
    for (pb::NodeDef& node : *function.mapped().mutable_node_def()) {
      node.clear_device();
      visit(node);
    }
    *graph.mutable_library()->add_function() = std::move(function.mapped());
  }
}

// A device that the session has keeps its nodes. The others go in turn to its
// devices, the idle ones first.
std::map<std::string, std::string> MapDevices(
    const pb::GraphDef& graph, std::vector<std::string> available) {
  std::map<std::string, std::string> mapping;
  for (const pb::NodeDef& node : graph.node())
    mapping.try_emplace(node.device());
  std::stable_partition(
      available.begin(), available.end(),
      [&](const std::string& device) { return !mapping.contains(device); });
  size_t next = 0;
  for (auto& [from, to] : mapping) {
    const bool exists =
        std::find(available.begin(), available.end(), from) != available.end();
    to = exists ? from : available[next++ % available.size()];
  }
  return mapping;
}

absl::Status MoveToDevices(const std::vector<std::string>& devices,
                           pb::Snapshot& snapshot) {
  std::map<std::string, std::string> mapping =
      MapDevices(snapshot.graph(), devices);
  for (pb::NodeDef& node : *snapshot.mutable_graph()->mutable_node())
    node.set_device(mapping[node.device()]);
  std::set<std::tuple<std::string, std::string, std::string>> resources;
  for (pb::Snapshot::State& state : *snapshot.mutable_state()) {
    pb::NodeDef& holder = *state.mutable_holder();
    holder.set_device(mapping[holder.device()]);
    if (!holder.attr().contains("shared_name")) continue;
    const std::string& name = holder.attr().at("shared_name").s();
    if (!resources
             .emplace(holder.device(),
                      (*holder.mutable_attr())["container"].s(), name)
             .second)
      return FailedPrecondition(
          "the snapshot has a resource named '", name,
          "' on each of two devices, which would become one on ",
          holder.device(), "; use a cluster with more workers");
  }
  return absl::OkStatus();
}

// A graph that was on one device asked for none.
void LeaveDeviceOpen(pb::GraphDef& graph) {
  if (std::ranges::any_of(graph.node(), [&](const pb::NodeDef& node) {
        return node.device() != graph.node(0).device();
      }))
    return;
  for (pb::NodeDef& node : *graph.mutable_node()) node.clear_device();
}

// The names that placement gave the nodes say CPU, and on an accelerator would
// pass for requests to stay off it. A real request is kept as an attribute.
void LeaveTypeOpen(pb::GraphDef& graph, const ClientSession& session) {
  std::map<std::string, std::string> open_names;
  for (size_t i = 0; i < session.devices().size(); ++i) {
    if (!session.is_accelerator()[i]) continue;
    DeviceName name =
        DeviceName::Parse(session.devices()[i]).value_or(DeviceName());
    name.type.reset();
    open_names[session.devices()[i]] = name.ToString();
  }
  for (pb::NodeDef& node : *graph.mutable_node()) {
    if (const auto open = open_names.find(node.device());
        open != open_names.end())
      node.set_device(open->second);
  }
}

// Gives each value the holder that it has in the plan's session.
absl::Status FindHolders(const PlanHandle& plan,
                         std::vector<StateStore::Assignment>& assignments) {
  pb::ExportCallableRequest request;
  request.set_handle(plan.handle());
  TROUPE_ASSIGN_OR_RETURN(const pb::ExportCallableReply reply,
                          plan.client()->CallMaster(request));
  std::multimap<std::string, const pb::NodeDef*> holders;
  for (const pb::NodeDef& holder : reply.state())
    holders.emplace(holder.name(), &holder);
  // A name is on several devices only if the graph asks for them.
  for (StateStore::Assignment& assignment : assignments) {
    if (holders.count(assignment.holder.name()) == 1)
      assignment.holder = *holders.find(assignment.holder.name())->second;
  }
  return absl::OkStatus();
}

absl::Status CheckSnapshotCanHold(const pb::NodeDef& holder) {
  const StateKind kind = StateKindOf(holder.op());
  if (IsVariable(kind) || IsTable(kind) || kind == StateKind::kRandomStreams)
    return absl::OkStatus();
  return Unimplemented("a snapshot cannot hold the state of node '",
                       holder.name(), "' (", holder.op(), ")");
}

absl::StatusOr<std::vector<StateValue>> CaptureValues(
    const StateStore& store, const std::vector<pb::NodeDef>& holders) {
  for (const pb::NodeDef& holder : holders)
    TROUPE_RETURN_IF_ERROR(CheckSnapshotCanHold(holder));
  TROUPE_ASSIGN_OR_RETURN(CapturedState captured, store.Capture(holders));
  return std::move(captured.values);
}

// Moves the values out of `snapshot`.
absl::StatusOr<std::vector<StateStore::Assignment>> TakeValues(
    pb::Snapshot& snapshot) {
  std::vector<StateStore::Assignment> assignments;
  for (pb::Snapshot::State& state : *snapshot.mutable_state()) {
    if (state.value().empty()) continue;
    TROUPE_RETURN_IF_ERROR(CheckSnapshotCanHold(state.holder()));
    StateValue value;
    for (pb::TensorProto& encoded : *state.mutable_value()) {
      const absl::StatusOr<Tensor> part = DecodeTensor(encoded);
      if (!part.ok())
        return Annotate(part.status(), "the snapshot's state of '" +
                                           state.holder().name() + "'");
      pb::TensorProto().Swap(&encoded);
      value.push_back(TensorSource::Of(*part));
    }
    assignments.push_back({state.holder(), std::move(value)});
  }
  return assignments;
}

// The graph may have variables that only a fed tensor depends on. Those are no
// part of the snapshot's state, and never get a value from it.
std::vector<std::string> UnlistedHolders(const pb::Snapshot& snapshot) {
  std::set<std::string> listed;
  for (const pb::Snapshot::State& state : snapshot.state())
    listed.insert(state.holder().name());
  std::vector<std::string> unlisted;
  for (const pb::NodeDef& node : snapshot.graph().node()) {
    if (StateKindOf(node.op()) != StateKind::kOther &&
        !listed.contains(node.name()))
      unlisted.push_back(node.name());
  }
  return unlisted;
}

}  // namespace

absl::StatusOr<std::string> TakeSnapshot(PlanHandle& plan, bool with_state) {
  const PlanHandle::Use use(plan);
  TROUPE_RETURN_IF_ERROR(use.status());
  pb::ExportCallableRequest request;
  request.set_handle(plan.handle());
  TROUPE_ASSIGN_OR_RETURN(pb::ExportCallableReply reply,
                          plan.client()->CallMaster(request));

  pb::Snapshot snapshot;
  snapshot.mutable_graph()->Swap(reply.mutable_graph());
  snapshot.mutable_options()->Swap(reply.mutable_options());
  TrimLibrary(*snapshot.mutable_graph());
  for (const TensorSpec& spec : plan.shape().parameters)
    snapshot.add_parameter_name(spec.name);
  for (const TensorSpec& spec : plan.shape().results)
    snapshot.add_result_name(spec.name);
  std::vector<pb::NodeDef> holders;
  for (const pb::NodeDef& holder : reply.state()) {
    if (StateKindOf(holder.op()) != StateKind::kConstant)
      holders.push_back(holder);
  }
  absl::StatusOr<std::vector<StateValue>> values =
      std::vector<StateValue>(holders.size());
  if (with_state)
    values = CaptureValues(StateStore(plan.client(), reply.session()), holders);
  TROUPE_RETURN_IF_ERROR(
      Annotate(values.status(), "cannot read the callable's variables"));
  TROUPE_ASSIGN_OR_RETURN(
      const LargeConstants constants,
      CaptureConstants(
          StateStore(plan.client(), reply.session(), plan.handle()),
          {reply.state().begin(), reply.state().end()}));
  for (pb::NodeDef& holder : holders) {
    holder = UndividedHolder(holder);
    if (!reply.unsplit_device().empty())
      holder.set_device(reply.unsplit_device());
  }
  return Encode(std::move(snapshot), constants, holders, *values);
}

absl::StatusOr<std::shared_ptr<PlanHandle>> RestoreSnapshot(
    absl::string_view bytes, ClientSession& session, SessionSaver& saver) {
  LargeConstants constants;
  TROUPE_ASSIGN_OR_RETURN(pb::Snapshot snapshot, Decode(bytes, constants));
  TROUPE_RETURN_IF_ERROR(MoveToDevices(session.devices(), snapshot));
  if (session.is_split()) LeaveDeviceOpen(*snapshot.mutable_graph());
  LeaveTypeOpen(*snapshot.mutable_graph(), session);
  TROUPE_ASSIGN_OR_RETURN(auto assignments, TakeValues(snapshot));
  const std::vector<std::string> unlisted = UnlistedHolders(snapshot);
  TROUPE_RETURN_IF_ERROR(
      Annotate(ExtendWithConstants(std::move(*snapshot.mutable_graph()),
                                   constants, session),
               "cannot add the snapshot's graph to the session"));
  saver.MakeOptional(unlisted);
  const pb::CallableOptions& options = snapshot.options();
  TROUPE_ASSIGN_OR_RETURN(
      std::shared_ptr<PlanHandle> plan,
      session.Compile({{options.feed().begin(), options.feed().end()},
                       {options.fetch().begin(), options.fetch().end()},
                       {options.target().begin(), options.target().end()},
                       options.any_feed_shape()}));
  ProgramShape& shape = plan->mutable_shape();
  for (int i = 0; i < options.feed_size(); ++i)
    shape.parameters[i].name = snapshot.parameter_name(i);
  for (int i = 0; i < options.fetch_size(); ++i)
    shape.results[i].name = snapshot.result_name(i);
  if (session.is_split())
    TROUPE_RETURN_IF_ERROR(FindHolders(*plan, assignments));
  TROUPE_RETURN_IF_ERROR(StateStore(session).Write(assignments));
  return plan;
}

}  // namespace troupe
