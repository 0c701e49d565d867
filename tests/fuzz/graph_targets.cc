// The targets that go on to run what they have read.

#include <filesystem>
#include <vector>

#include "client/cpp/session_internals.h"
#include "proto/snapshot.pb.h"
#include "runtime/core/variant.h"
#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/io/model/model.h"
#include "tests/fuzz/graph_mutator.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/target_support.h"
#include "tests/support/compare_tensors.h"
#include "tests/support/cpu_plugin.h"
#include "tests/support/recorded_cases.h"
#include "troupe/session.h"

namespace troupe {
namespace {

constexpr RunOptions kBriefly = {.timeout = std::chrono::milliseconds(100)};

Cluster SmallCluster(const std::string& device = "cpu") {
  return Cluster::Connect({.cluster = "local://2?device=" + device,
                           .threads = 1,
                           .memory_limit = 4 << 20})
      .value();
}

SessionOptions ChooseOptions(Choices& choices, const Cluster& cluster) {
  return {.on = cluster,
          .allow_soft_placement = choices.OneIn(2),
          .force_actors = choices.OneIn(8),
          .optimize = !choices.OneIn(4),
          .replicas = choices.OneIn(16) ? 2 : 1,
          .split = choices.OneIn(4) ? 2 : 1,
          .microbatches = choices.OneIn(16) ? 2 : 1,
          .shard_optimizer = choices.OneIn(4)};
}

// A made-up graph must not write to made-up paths, or into the log.
void RemoveWriters(pb::GraphDef& graph) {
  const auto remove = [](auto& nodes) {
    for (pb::NodeDef& node : nodes) {
      if (BuiltinTraits(node.op()).files == Files::kWrite ||
          node.op() == "Print" || node.op() == "PrintV2")
        node.set_op("Removed");
    }
  };
  remove(*graph.mutable_node());
  for (pb::FunctionDef& function : *graph.mutable_library()->mutable_function())
    remove(*function.mutable_node_def());
}

absl::Status CheckResults(const std::vector<Tensor>& results) {
  for (const Tensor& result : results)
    TROUPE_RETURN_IF_ERROR(CheckTensor(result));
  return absl::OkStatus();
}

absl::Status RunStep(Session& session, const pb::RecordedCases::Step& step,
                     const NamedTensors& feeds) {
  std::vector<Tensor> results;
  TROUPE_RETURN_IF_ERROR(session.Run(
      feeds, FetchesOf(step), {step.target().begin(), step.target().end()},
      &results, kBriefly));
  return CheckResults(results);
}

// A run costs far less than a session, so each step has a few with other feeds.
absl::Status RunCase(Choices& choices, pb::RecordedCases::Case& trial,
                     const SessionOptions& options) {
  RemoveWriters(*trial.mutable_graph());
  TROUPE_ASSIGN_OR_RETURN(
      const auto session,
      Session::Create(trial.graph().SerializeAsString(), options));
  absl::Status verdict;
  for (const pb::RecordedCases::Step& step : trial.step()) {
    const NamedTensors given = FeedsOf(step);
    Merge(verdict, RunStep(*session, step, given));
    for (int runs = given.empty() ? 0 : choices.Below(8); runs > 0; --runs) {
      NamedTensors feeds = given;
      for (int left = ChooseChangeCount(choices); left > 0; --left)
        MutateTensor(choices, choices.From(feeds).second);
      const absl::Status status = RunStep(*session, step, feeds);
      if (absl::IsInternal(status)) return status;
    }
  }
  return verdict;
}

// With feeds of the types and shapes that it asks for.
absl::Status RunCallable(Choices& choices, const Callable& callable) {
  std::vector<Tensor> feeds;
  for (const TensorSpec& spec : callable.GetProgramShape().parameters) {
    Shape shape = spec.shape.dims();
    for (int64_t& dim : shape) dim = dim < 0 ? 2 : dim;
    if (ElementSize(spec.dtype) == 0 || NumElements(shape) < 0 ||
        NumElements(shape) > 1000)
      return InvalidArgument("no feed is made for ", spec.name);
    feeds.push_back(ChooseTensor(choices, spec.dtype, shape));
  }
  std::vector<Tensor> results;
  TROUPE_RETURN_IF_ERROR(callable.Run(feeds, &results, kBriefly));
  return CheckResults(results);
}

void MutateGraph(Choices& choices, pb::GraphDef& graph) {
  pb::RecordedCases::Case trial;
  trial.add_step();
  trial.mutable_graph()->Swap(&graph);
  MutateCase(choices, trial);
  graph.Swap(trial.mutable_graph());
}

absl::Status RunModel(Choices& choices, const std::string& path,
                      const Cluster& cluster) {
  TROUPE_ASSIGN_OR_RETURN(Model model, ReadModel(path));
  RemoveWriters(*model.meta_graph.mutable_graph_def());
  TROUPE_ASSIGN_OR_RETURN(
      const auto session,
      SessionInternals::Load(model, ChooseOptions(choices, cluster)));
  if (model.signatures.empty()) return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(
      const Callable callable,
      session->CompileSignature(choices.From(model.signatures).first));
  return RunCallable(choices, callable);
}

std::vector<pb::RecordedCases> ReadFamilies(const std::string& folder = "ops") {
  std::vector<pb::RecordedCases> families;
  for (const std::string& family : RecordedFamilies(folder))
    families.push_back(ReadRecordedCases(family).value());
  return families;
}

// A recorded case with some changes, or a few random ops.
pb::RecordedCases::Case ChooseCase(
    Choices& choices, const std::vector<pb::RecordedCases>& families) {
  pb::RecordedCases::Case trial;
  if (choices.OneIn(2)) {
    trial = choices.From(choices.From(families).cases());
    for (int left = ChooseChangeCount(choices); left > 0; --left)
      MutateCase(choices, trial);
  } else {
    trial.add_step();
    for (int left = choices.Among({1, 1, 1, 2, 3}); left > 0; --left)
      AddRandomOp(choices, trial);
  }
  return trial;
}

// Both sessions must give the same results, or both refuse. The host has fewer
// types for some ops, and either may run out of memory or time first.
absl::Status CompareStep(Session& on_host, Session& on_device,
                         const pb::RecordedCases::Step& step) {
  const NamedTensors feeds = FeedsOf(step);
  const std::vector<std::string> fetches = FetchesOf(step);
  const std::vector<std::string> targets(step.target().begin(),
                                         step.target().end());
  std::vector<Tensor> expected;
  std::vector<Tensor> results;
  absl::Status wanted =
      on_host.Run(feeds, fetches, targets, &expected, kBriefly);
  if (absl::IsDeadlineExceeded(wanted) || absl::IsResourceExhausted(wanted))
    return wanted;
  absl::Status status = on_device.Run(feeds, fetches, targets, &results,
                                      {.timeout = std::chrono::seconds(20)});
  if (absl::IsResourceExhausted(status) || absl::IsUnimplemented(wanted))
    return status.ok() ? wanted : status;
  if (status.ok() != wanted.ok() || absl::IsDeadlineExceeded(status))
    return Internal("the host says ", wanted.ToString(), ", but the device ",
                    status.ToString());
  for (size_t i = 0; status.ok() && i < results.size(); ++i) {
    if (CanOwnObjects(results[i].dtype())) continue;
    const std::string difference = Difference(results[i], expected[i], 1e-3);
    if (!difference.empty())
      return Internal("of ", fetches[i], ", ", difference);
  }
  return status;
}

}  // namespace

FuzzTarget DeviceTarget(const std::string& /*folder*/) {
  return [families = ReadFamilies(), host = SmallCluster(),
          device = SmallCluster(CpuPluginDevice())](
             Choices& choices) -> absl::Status {
    pb::RecordedCases::Case trial = ChooseCase(choices, families);
    RemoveWriters(*trial.mutable_graph());
    for (pb::NodeDef& node : *trial.mutable_graph()->mutable_node()) {
      if (BuiltinTraits(node.op()).random &&
          BuiltinOps().Find(node.op())->is_stateful)
        (*node.mutable_attr())["seed"].set_i(1);
    }
    const std::string graph = trial.graph().SerializeAsString();
    SessionOptions options = {
        .on = host, .allow_soft_placement = true, .optimize = false};
    TROUPE_ASSIGN_OR_RETURN(const auto on_host,
                            Session::Create(graph, options));
    options.on = device;
    TROUPE_ASSIGN_OR_RETURN(const auto on_device,
                            Session::Create(graph, options));
    // After an error, the two may have come differently far with their updates.
    for (const pb::RecordedCases::Step& step : trial.step()) {
      const absl::Status status = CompareStep(*on_host, *on_device, step);
      if (absl::IsInternal(status))
        return Annotate(
            status, trial.graph().ShortDebugString() + step.ShortDebugString());
      TROUPE_RETURN_IF_ERROR(status);
    }
    return absl::OkStatus();
  };
}

FuzzTarget GraphTarget(const std::string& /*folder*/) {
  return
      [families = ReadFamilies(), cluster = SmallCluster()](Choices& choices) {
        const SessionOptions options = ChooseOptions(choices, cluster);
        pb::RecordedCases::Case trial = ChooseCase(choices, families);
        return RunCase(choices, trial, options);
      };
}

// Differentiates a recorded case with some changes, and runs the gradients.
FuzzTarget GradientTarget(const std::string& /*folder*/) {
  return [families = ReadFamilies("gradients"),
          cluster = SmallCluster()](Choices& choices) -> absl::Status {
    pb::RecordedCases::Case trial =
        choices.From(choices.From(families).cases());
    for (int left = ChooseChangeCount(choices); left > 0; --left)
      MutateCase(choices, trial);
    RemoveWriters(*trial.mutable_graph());
    TROUPE_ASSIGN_OR_RETURN(const auto session,
                            Session::Create(trial.graph().SerializeAsString(),
                                            ChooseOptions(choices, cluster)));
    GradientOptions options = {.y = {"y0"}, .x = FetchesOf(trial.step(0))};
    for (int order = choices.Among({1, 1, 2}); order > 0; --order) {
      TROUPE_ASSIGN_OR_RETURN(const Gradients gradients,
                              session->AddGradients(options));
      options.y.clear();
      for (const auto& [x, gradient] : gradients.of)
        options.y.push_back(gradient);
    }
    std::vector<Tensor> results;
    TROUPE_RETURN_IF_ERROR(
        session->Run({}, {}, {"set_variables"}, nullptr, kBriefly));
    TROUPE_RETURN_IF_ERROR(session->Run(FeedsOf(trial.step(0)), options.y, {},
                                        &results, kBriefly));
    return CheckResults(results);
  };
}

// A SavedModel, or a GraphDef in text.
FuzzTarget ModelTarget(const std::string& folder) {
  std::filesystem::copy("tests/fixtures/io/model", folder,
                        std::filesystem::copy_options::recursive);
  pb::SavedModel original;
  original.ParseFromString(FileBytes(folder + "/saved_model.pb"));
  return [=, text = FileBytes("examples/models/line.pbtxt"),
          cluster = SmallCluster()](Choices& choices) {
    if (choices.OneIn(4)) {
      std::string changed = text;
      for (int left = ChooseChangeCount(choices); left > 0; --left)
        MutateBytes(choices, changed);
      PutFile(folder + "/graph.pbtxt", changed);
      return RunModel(choices, folder + "/graph.pbtxt", cluster);
    }
    pb::SavedModel saved = original;
    pb::MetaGraphDef& meta_graph = *saved.mutable_meta_graphs(0);
    for (int left = ChooseChangeCount(choices); left > 0; --left) {
      choices.OneIn(3) ? MutateGraph(choices, *meta_graph.mutable_graph_def())
                       : MutateProto(choices, meta_graph);
    }
    if (choices.OneIn(8)) MutateProto(choices, saved);
    PutFile(folder + "/saved_model.pb", saved.SerializeAsString());
    return RunModel(choices, folder, cluster);
  };
}

FuzzTarget SnapshotTarget(const std::string& /*folder*/) {
  pb::Snapshot original;
  original.ParseFromString(
      FileBytes("tests/fixtures/snapshots/version_1.snapshot"));
  return [=, cluster = SmallCluster()](Choices& choices) -> absl::Status {
    pb::Snapshot snapshot = original;
    for (int left = ChooseChangeCount(choices); left > 0; --left) {
      if (choices.OneIn(3) && snapshot.state_size() > 0) {
        MutateProto(choices, choices.From(*snapshot.mutable_state()));
      } else {
        choices.OneIn(2) ? MutateGraph(choices, *snapshot.mutable_graph())
                         : MutateProto(choices, snapshot);
      }
    }
    RemoveWriters(*snapshot.mutable_graph());
    snapshot.clear_checksum();
    const std::string body = snapshot.SerializeAsString();
    pb::Snapshot trailer;
    trailer.set_checksum(Crc32c().Add(body).Masked());
    TROUPE_ASSIGN_OR_RETURN(
        const auto session,
        Session::Create("", ChooseOptions(choices, cluster)));
    TROUPE_ASSIGN_OR_RETURN(
        const Callable callable,
        session->CompileSnapshot(body + trailer.SerializeAsString()));
    absl::Status verdict = RunCallable(choices, callable);
    Merge(verdict, callable.Snapshot({.variables = true}).status());
    return verdict;
  };
}

}  // namespace troupe
