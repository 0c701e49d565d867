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
#include "client/cpp/snapshot_state.h"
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

absl::StatusOr<std::string> Encode(pb::Snapshot& snapshot) {
  snapshot.set_magic(kMagic);
  snapshot.set_version(kVersion);
  const size_t size = snapshot.ByteSizeLong() + Trailer("").size();
  if (size > kMaxBytes)
    return ResourceExhausted(
        "a snapshot may be at most 2 GiB, and this would be ", size,
        " bytes; take it without variables, and save those in a checkpoint");
  std::string bytes;
  bytes.reserve(size);
  snapshot.AppendToString(&bytes);
  bytes += Trailer(bytes);
  return bytes;
}

absl::StatusOr<pb::Snapshot> Decode(absl::string_view bytes) {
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
  const bool parsed =
      snapshot.ParseFromArray(body.data(), static_cast<int>(body.size()));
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
  for (pb::NodeDef& holder : *reply.mutable_state())
    snapshot.add_state()->mutable_holder()->Swap(&holder);
  if (with_state)
    TROUPE_RETURN_IF_ERROR(
        Annotate(ReadState(plan.client(), reply.session(), snapshot),
                 "cannot read the callable's variables"));
  return Encode(snapshot);
}

absl::StatusOr<std::shared_ptr<PlanHandle>> RestoreSnapshot(
    absl::string_view bytes, ClientSession& session, SessionSaver& saver) {
  TROUPE_ASSIGN_OR_RETURN(pb::Snapshot snapshot, Decode(bytes));
  TROUPE_RETURN_IF_ERROR(MoveToDevices(session.devices(), snapshot));
  std::vector<pb::NodeDef> holders;
  for (const pb::Snapshot::State& state : snapshot.state())
    holders.push_back(state.holder());
  TROUPE_RETURN_IF_ERROR(
      Annotate(saver.Extend(std::move(*snapshot.mutable_graph()), holders),
               "cannot add the snapshot's graph to the session"));
  const pb::CallableOptions& options = snapshot.options();
  TROUPE_ASSIGN_OR_RETURN(
      std::shared_ptr<PlanHandle> plan,
      session.Compile({{options.feed().begin(), options.feed().end()},
                       {options.fetch().begin(), options.fetch().end()},
                       {options.target().begin(), options.target().end()}}));
  ProgramShape& shape = plan->mutable_shape();
  for (int i = 0; i < options.feed_size(); ++i)
    shape.parameters[i].name = snapshot.parameter_name(i);
  for (int i = 0; i < options.fetch_size(); ++i)
    shape.results[i].name = snapshot.result_name(i);
  TROUPE_RETURN_IF_ERROR(WriteState(snapshot, session));
  return plan;
}

}  // namespace troupe
