#include "client/cli/model/model_support.h"

#include <utility>

#include "cluster/state/load_model.h"
#include "partition/distribute/cut/collectives.h"
#include "partition/make_plan.h"
#include "partition/rewrite/inline_calls.h"
#include "partition/rewrite/nested_functions.h"
#include "partition/rewrite/support.h"
#include "runtime/executor/control_flow_kernels.h"
#include "runtime/executor/kernel_check.h"
#include "runtime/io/checkpoint/checkpoint.h"

namespace troupe {
namespace {

DeviceSet OneWorker() {
  return DeviceSet({{.name = "/job:worker/replica:0/task:0/device:CPU:0"}});
}

// Which devices there are is a matter of the cluster, and not of the model.
void ForgetDevices(pb::GraphDef& graph) {
  for (pb::NodeDef& node : *graph.mutable_node()) node.clear_device();
  for (pb::FunctionDef& function :
       *graph.mutable_library()->mutable_function()) {
    for (pb::NodeDef& node : *function.mutable_node_def()) node.clear_device();
  }
}

// Gathers what is refused in one part of a model.
class Verdict {
 public:
  const absl::Status& status() const { return status_; }

  void Note(const absl::Status& status) { status_.Update(status); }

  absl::Status AddWhole(Graph graph) {
    TROUPE_RETURN_IF_ERROR(InlineCalls(graph, 0, nullptr).status());
    TROUPE_RETURN_IF_ERROR(LowerCollectives(graph, 0, OneWorker()));
    NestedFunctions functions;
    TROUPE_RETURN_IF_ERROR(functions.AddFrom(graph));
    support_.Add(graph);
    for (const auto& [name, body] : functions.bodies())
      support_.Add(body.graph);
    Note(support_.status());
    return absl::OkStatus();
  }

  void AddCallable(const SessionGraph& session, const CallableOptions& asked) {
    pb::CallableOptions options;
    for (const std::string& name : asked.feed) options.add_feed(name);
    for (const std::string& name : asked.fetch) options.add_fetch(name);
    for (const std::string& name : asked.target) options.add_target(name);
    const PlanSettings settings = {
        .kernels = &CpuKernels(), .optimize = false, .support = &support_};
    const absl::Status planned = MakePlan(session, options, settings).status();
    // The check's list has grown to cover the earlier callables too.
    status_ = support_.status().ok() ? status_ : support_.status();
    Note(planned);
  }

  void Write(Json::Value& json) const {
    json["runs"] = status_.ok();
    json["unsupported"] = std::string(status_.message());
    Json::Value& ops = json["ops_without_kernel"] = Json::arrayValue;
    for (const auto& [op, node] : support_.missing_ops()) ops.append(op);
  }

 private:
  KernelCheck kernels_{CpuKernels()};
  SupportCheck support_{
      CpuKernels(), [this](const Node& node) { return kernels_.Check(node); }};
  absl::Status status_;
};

// Follows LoadModel.
void JudgeLoading(const ModelFlags& flags, const Model& model,
                  const SessionGraph& session, Verdict& verdict) {
  CallableOptions setup;
  for (const Asset& asset : model.assets) setup.feed.push_back(asset.tensor);
  if (!model.restore_op.empty() && model.variables_prefix.empty()) {
    verdict.Note(ReadModel(flags.model, flags.tags).status());
  } else if (!model.restore_op.empty()) {
    verdict.Note(CheckpointReader::Open(model.variables_prefix).status());
    CallableOptions restore = setup;
    restore.feed.push_back(model.filename_tensor);
    restore.target = {model.restore_op};
    verdict.AddCallable(session, restore);
  }
  if (model.init_op.empty()) return;
  setup.target = {model.init_op};
  verdict.AddCallable(session, setup);
}

}  // namespace

absl::Status DescribeSupport(const ModelFlags& flags, Model model, Graph graph,
                             Json::Value& json) {
  Verdict whole;
  TROUPE_RETURN_IF_ERROR(whole.AddWhole(std::move(graph)));
  pb::GraphDef& definition = *model.meta_graph.mutable_graph_def();
  ForgetDevices(definition);
  SessionGraph session(BuiltinOps(), OneWorker(),
                       /*allow_soft_placement=*/true);
  Verdict loading;
  loading.Note(session.Extend(std::move(definition)));
  const bool has_graph = loading.status().ok();
  if (has_graph) JudgeLoading(flags, model, session, loading);
  loading.Write(json["loading"]);
  whole.Note(loading.status());
  bool all_run = true;
  for (const auto& [name, signature] : model.signatures) {
    Verdict verdict;
    if (has_graph) verdict.AddCallable(session, OptionsOf(signature));
    if (!loading.status().ok())
      verdict.Note(FailedPrecondition("the model does not load"));
    verdict.Write(json["signatures"][name]);
    whole.Note(verdict.status());
    all_run &= verdict.status().ok();
  }
  whole.Write(json);
  // What no signature needs, such as the model's saver, is never run.
  if (!model.signatures.empty()) json["runs"] = all_run;
  return absl::OkStatus();
}

}  // namespace troupe
