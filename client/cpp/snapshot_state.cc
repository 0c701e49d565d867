#include "client/cpp/snapshot_state.h"

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "actors/client/client.h"
#include "partition/rewrite/node_builder.h"
#include "runtime/graph/codec/attr_proto.h"
#include "runtime/graph/codec/export.h"
#include "runtime/graph/codec/tensor_proto.h"

namespace troupe {
namespace {

// The ops that read and write one kind of state.
struct StateKind {
  const char* probe;  // Says whether there is a value. Null: just try to read.
  const char* read;   // Null: the holder gives the value itself.
  const char* write;
  int values;
};

constexpr StateKind kResourceVariable = {"VarIsInitializedOp", "ReadVariableOp",
                                         "AssignVariableOp", 1};
constexpr StateKind kReferenceVariable = {"IsVariableInitialized", "Identity",
                                          "Assign", 1};
constexpr StateKind kTable = {nullptr, "LookupTableExportV2",
                              "LookupTableImportV2", 2};
constexpr StateKind kReferenceTable = {nullptr, "LookupTableExport",
                                       "LookupTableImport", 2};
constexpr StateKind kRandomStream = {nullptr, nullptr, "_SetRandomState", 1};

absl::StatusOr<const StateKind*> KindOf(const pb::NodeDef& holder) {
  const std::string& op = holder.op();
  if (op == "VarHandleOp") return &kResourceVariable;
  if (op == "Variable" || op == "VariableV2") return &kReferenceVariable;
  if (op == "_GetRandomState") return &kRandomStream;
  if (op.starts_with("HashTable") || op.starts_with("MutableHashTable"))
    return op.ends_with("V2") ? &kTable : &kReferenceTable;
  return Unimplemented("a snapshot cannot hold the state of node '",
                       holder.name(), "' (", op, ")");
}

// The same each time, so that repeated snapshots add their nodes only once.
std::string ScopeOf(const pb::Snapshot& snapshot, absl::string_view purpose) {
  std::string names;
  for (const pb::Snapshot::State& state : snapshot.state())
    absl::StrAppend(&names, state.holder().name(), state.holder().device(),
                    ";");
  return absl::StrCat("_snapshot_", purpose, "_",
                      absl::Hex(std::hash<std::string>()(names)));
}

struct Reader {
  const StateKind* kind;
  std::string probe;
  std::vector<std::string> values;
};

absl::StatusOr<Reader> AddReader(const pb::NodeDef& holder,
                                 NodeBuilder& build) {
  TROUPE_ASSIGN_OR_RETURN(const StateKind* kind, KindOf(holder));
  TROUPE_ASSIGN_OR_RETURN(const NodeSpec spec, DecodeNode(holder));
  Reader reader = {kind};
  Node* source = build.Add(spec);
  if (kind->probe != nullptr)
    reader.probe = build.Add({.op = kind->probe, .inputs = {{source}}})->name;
  Attributes attrs;
  if (kind == &kResourceVariable)
    attrs.Set("dtype", AttrValue::Type(spec.attrs.Type("dtype")));
  if (kind->values == 2) {
    attrs.Set("Tkeys", AttrValue::Type(spec.attrs.Type("key_dtype")));
    attrs.Set("Tvalues", AttrValue::Type(spec.attrs.Type("value_dtype")));
  }
  if (kind->read != nullptr)
    source = build.Add({.op = kind->read,
                        .inputs = {{source}},
                        .attrs = attrs,
                        .device = spec.device});
  for (int i = 0; i < kind->values; ++i)
    reader.values.push_back(Output{source, i}.name());
  return reader;
}

// A session that this client may not own.
class BorrowedSession {
 public:
  BorrowedSession(std::shared_ptr<Client> client, uint64_t id,
                  pb::GraphDef readers)
      : client_(std::move(client)), id_(id), readers_(std::move(readers)) {}

  absl::StatusOr<std::vector<Tensor>> Fetch(
      const std::vector<std::string>& names) {
    std::vector<Tensor> values;
    if (names.empty()) return values;
    pb::MakeCallableRequest make;
    make.set_session(id_);
    make.mutable_options()->mutable_fetch()->Add(names.begin(), names.end());
    absl::StatusOr<pb::PlanHold> reply = client_->CallMaster(make);
    if (absl::IsNotFound(reply.status())) {
      pb::ExtendRequest extend;
      extend.set_session(id_);
      *extend.mutable_graph() = readers_;
      // This fails harmlessly if another snapshot has just added them.
      const absl::Status extended = client_->CallMaster(extend).status();
      reply = client_->CallMaster(make);
      if (!reply.ok()) TROUPE_RETURN_IF_ERROR(extended);
    }
    TROUPE_RETURN_IF_ERROR(reply.status());
    TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<PlanHandle> plan,
                            PlanHandle::Open(client_, *reply));
    TROUPE_RETURN_IF_ERROR(plan->Run({}, &values, {}));
    return values;
  }

 private:
  const std::shared_ptr<Client> client_;
  const uint64_t id_;
  const pb::GraphDef readers_;
};

// Reads the chosen states in one run.
absl::Status ReadTogether(BorrowedSession& session,
                          const std::vector<Reader>& readers,
                          const std::vector<int>& chosen,
                          pb::Snapshot& snapshot) {
  std::vector<std::string> names;
  for (const int index : chosen)
    names.insert(names.end(), readers[index].values.begin(),
                 readers[index].values.end());
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Tensor> values,
                          session.Fetch(names));
  auto next = values.begin();
  for (const int index : chosen) {
    pb::Snapshot::State& state = *snapshot.mutable_state(index);
    for (int i = 0; i < readers[index].kind->values; ++i)
      TROUPE_RETURN_IF_ERROR(Annotate(EncodeTensor(*next++, *state.add_value()),
                                      state.holder().name()));
  }
  return absl::OkStatus();
}

// Adds to `feeds` the values that the node it gives must be fed.
absl::StatusOr<Node*> AddWriter(const pb::Snapshot::State& state,
                                NodeBuilder& build,
                                ClientSession::NamedTensors& feeds) {
  TROUPE_ASSIGN_OR_RETURN(const StateKind* kind, KindOf(state.holder()));
  if (state.value_size() != kind->values)
    return DataLoss("it has ", state.value_size(), " values");
  TROUPE_ASSIGN_OR_RETURN(const NodeSpec holder, DecodeNode(state.holder()));
  NodeSpec write = {.op = kind->write, .device = holder.device};
  if (kind == &kRandomStream) {
    write.attrs = holder.attrs;
  } else {
    write.inputs.push_back(build.Value(holder));
  }
  if (kind == &kReferenceVariable)
    write.attrs.Set("validate_shape", AttrValue::Bool(false));
  for (const pb::TensorProto& encoded : state.value()) {
    TROUPE_ASSIGN_OR_RETURN(Tensor value, DecodeTensor(encoded));
    NodeSpec placeholder = {.op = "Placeholder", .device = holder.device};
    placeholder.attrs.Set("dtype", AttrValue::Type(value.dtype()));
    write.inputs.push_back(build.Value(std::move(placeholder)));
    feeds.emplace_back(write.inputs.back().name(), std::move(value));
  }
  Node* const writer = build.Add(std::move(write));
  TROUPE_RETURN_IF_ERROR(build.status());
  return writer;
}

}  // namespace

absl::Status ReadState(const std::shared_ptr<Client>& client, uint64_t session,
                       pb::Snapshot& snapshot) {
  Graph graph;
  NodeBuilder build(graph, ScopeOf(snapshot, "read"));
  std::vector<Reader> readers;
  std::vector<std::string> probes;
  for (const pb::Snapshot::State& state : snapshot.state()) {
    TROUPE_ASSIGN_OR_RETURN(readers.emplace_back(),
                            AddReader(state.holder(), build));
    if (!readers.back().probe.empty()) probes.push_back(readers.back().probe);
  }
  TROUPE_RETURN_IF_ERROR(build.status());
  BorrowedSession source(client, session, ExportNodes(graph));
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Tensor> answers,
                          source.Fetch(probes));
  auto answer = answers.begin();
  std::vector<int> present;
  for (int index = 0; index < std::ssize(readers); ++index) {
    if (readers[index].kind->values == 2) {
      // No op says whether a table has been filled, except by failing.
      const absl::Status read =
          ReadTogether(source, readers, {index}, snapshot);
      if (!absl::IsAborted(read) ||
          !absl::StrContains(read.message(), "is not initialized"))
        TROUPE_RETURN_IF_ERROR(read);
    } else if (readers[index].probe.empty() || (answer++)->scalar<bool>()) {
      present.push_back(index);
    }
  }
  return ReadTogether(source, readers, present, snapshot);
}

absl::Status WriteState(const pb::Snapshot& snapshot, ClientSession& session) {
  Graph graph;
  NodeBuilder build(graph, ScopeOf(snapshot, "write"));
  ClientSession::NamedTensors feeds;
  CallableOptions options;
  for (const pb::Snapshot::State& state : snapshot.state()) {
    if (state.value().empty()) continue;
    const absl::StatusOr<Node*> writer = AddWriter(state, build, feeds);
    if (!writer.ok())
      return Annotate(writer.status(), "the snapshot's state of '" +
                                           state.holder().name() + "'");
    options.target.push_back((*writer)->name);
  }
  if (options.target.empty()) return absl::OkStatus();
  std::vector<Tensor> values;
  for (auto& [name, value] : feeds) {
    options.feed.push_back(name);
    values.push_back(std::move(value));
  }
  TROUPE_RETURN_IF_ERROR(session.Extend(ExportNodes(graph)));
  TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<PlanHandle> plan,
                          session.Compile(options));
  return plan->Run(values, nullptr, {});
}

}  // namespace troupe
