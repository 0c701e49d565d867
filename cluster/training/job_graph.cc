#include "cluster/training/job_graph.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "cluster/load_model.h"
#include "cluster/node_def.h"
#include "cluster/training/job_data.h"
#include "cluster/training/job_holders.h"
#include "cluster/training/job_size.h"
#include "partition/prune_rewrite.h"
#include "runtime/core/near_names.h"
#include "runtime/graph/export.h"
#include "runtime/io/model_folder.h"

namespace troupe {
namespace {

constexpr char kScope[] = "troupe_job/";

class Builder {
 public:
  Builder(const pb::Job& job, JobGraph& graph) : job_(job), graph_(graph) {}

  absl::Status Run() {
    first_step_ = Placeholder("first_step", DType::kInt64, Shape());
    end_step_ = Placeholder("end_step", DType::kInt64, Shape());
    step_ = Add("step", "_CountSteps", {first_step_, end_step_}, {});
    TROUPE_RETURN_IF_ERROR(AddPhase(job_.train(), "train", graph_.train));
    if (job_.has_evaluate())
      TROUPE_RETURN_IF_ERROR(
          AddPhase(job_.evaluate(), "evaluate", graph_.evaluate));
    for (int i = 0; i < job_.init_size(); ++i)
      TROUPE_RETURN_IF_ERROR(BlameField(
          absl::StrCat("init[", i, "]"),
          graph_.local->Extract(ToProto({.target = {job_.init(i)}})).status()));
    AddLossChecks();
    TROUPE_ASSIGN_OR_RETURN(const CallableGraph step,
                            graph_.local->Extract(ToProto(
                                {.fetch = graph_.train.callable.fetch,
                                 .target = {job_.train().target().begin(),
                                            job_.train().target().end()}})));
    TROUPE_ASSIGN_OR_RETURN(graph_.holders,
                            HoldersOf(job_, graph_.model, step.graph));
    AddStreams(step.graph);
    graph_.size.steps = job_.steps();
    if (job_.epochs() > 0 &&
        __builtin_mul_overflow(job_.epochs(),
                               graph_.train.rows / job_.batch_size(),
                               &graph_.size.steps))
      return BlameField("epochs", InvalidArgument("there are too many"));
    graph_.additions.mutable_versions()->set_producer(kGraphVersion);
    return graph_.local->Extend(graph_.additions);
  }

 private:
  std::string Add(const std::string& name, const std::string& op,
                  const std::vector<std::string>& inputs,
                  const std::vector<Attributes::Entry>& attrs,
                  const std::string& device = "") {
    return AddNodeDef(graph_.additions, kScope + name, op, inputs, attrs,
                      device);
  }

  std::string Placeholder(const std::string& name, DType dtype,
                          std::optional<Shape> shape = std::nullopt) {
    return Add(name, "Placeholder", {},
               {{"dtype", AttrValue::Type(dtype)},
                {"shape", AttrValue::Shape(shape ? PartialShape(*shape)
                                                 : PartialShape())}});
  }

  absl::StatusOr<SignatureTensor> Describe(const std::string& name) const {
    TROUPE_ASSIGN_OR_RETURN(const CallableGraph part,
                            graph_.local->Extract(ToProto({.fetch = {name}})));
    TROUPE_ASSIGN_OR_RETURN(
        const Output tensor,
        FindTensor(part.graph, part.options.fetch(0), "use"));
    return SignatureTensor{std::string(absl::StripSuffix(name, ":0")),
                           absl::StrContains(name, ":") ? name : name + ":0",
                           tensor.type().dtype,
                           tensor.node->op.starts_with("Placeholder")
                               ? tensor.node->attrs.Shape("shape")
                               : PartialShape()};
  }

  // Its inputs are in the order of the step's.
  absl::StatusOr<Signature> SignatureOf(const pb::Job::Step& step,
                                        const std::string& field) const {
    Signature declared;
    if (!step.signature().empty()) {
      const absl::StatusOr<const Signature*> found =
          FindSignature(graph_.model.signatures, step.signature());
      if (!found.ok()) return BlameField(field + ".signature", found.status());
      declared = **found;
    }
    Signature signature = {.outputs = declared.outputs};
    std::vector<absl::string_view> keys;
    for (const SignatureTensor& input : declared.inputs)
      keys.emplace_back(input.key);
    for (int i = 0; i < step.input_size(); ++i) {
      const std::string& name = step.input(i).name();
      const auto known =
          std::ranges::find(declared.inputs, name, &SignatureTensor::key);
      const absl::StatusOr<SignatureTensor> input =
          known != declared.inputs.end() ? *known
          : step.signature().empty()
              ? Describe(name)
              : NotFound("the signature has no input '", name, "', only ",
                         absl::StrJoin(keys, ", "), SuggestNames(name, keys));
      if (!input.ok())
        return BlameField(absl::StrCat(field, ".input[", i, "].name"),
                          input.status());
      signature.inputs.push_back(*input);
    }
    for (absl::string_view key : keys) {
      if (std::ranges::count(signature.inputs, key, &SignatureTensor::key) == 0)
        return BlameField(
            field,
            InvalidArgument("the signature also needs the input '", key, "'"));
    }
    for (int i = 0; i < step.fetch_size(); ++i) {
      const absl::StatusOr<SignatureTensor> output = Describe(step.fetch(i));
      if (!output.ok())
        return BlameField(absl::StrCat(field, ".fetch[", i, "]"),
                          output.status());
      signature.outputs.push_back(*output);
    }
    return signature;
  }

  absl::Status AddPhase(const pb::Job::Step& step, const std::string& field,
                        JobPhase& phase) {
    TROUPE_ASSIGN_OR_RETURN(phase.signature, SignatureOf(step, field));
    phase.callable = {.feed = {first_step_, end_step_},
                      .target = {step.target().begin(), step.target().end()}};
    for (const SignatureTensor& output : phase.signature.outputs) {
      phase.callable.fetch.push_back(output.tensor);
      phase.labels.push_back(output.key);
    }
    TROUPE_RETURN_IF_ERROR(BlameField(
        field, graph_.local->Extract(ToProto({.target = phase.callable.target}))
                   .status()));
    phase.batch_size = job_.batch_size();
    for (const SignatureTensor& input : phase.signature.inputs) {
      if (&phase == &graph_.evaluate && FixedRows(input) > 0)
        phase.batch_size = FixedRows(input);
    }
    for (int i = 0; i < step.input_size(); ++i) {
      TROUPE_RETURN_IF_ERROR(BlameField(
          absl::StrCat(field, ".input[", i, "].file"),
          AddInput(step, i, absl::StrCat(field, "_input_", i), phase)));
    }
    return absl::OkStatus();
  }

  // The rows of a batch if the model allows only one number, else -1.
  static int64_t FixedRows(const SignatureTensor& input) {
    return input.shape.rank() > 0 ? input.shape.dims()[0]
                                  : PartialShape::kUnknownDim;
  }

  absl::Status AddInput(const pb::Job::Step& step, int index,
                        const std::string& name, JobPhase& phase) {
    const bool training = &phase == &graph_.train;
    const SignatureTensor& input = phase.signature.inputs[index];
    const std::string& file = step.input(index).file();
    TROUPE_ASSIGN_OR_RETURN(
        const InputData data,
        FindInputData(step.input(index), input.dtype, input.shape));
    if (index > 0 && data.rows != phase.rows)
      return InvalidArgument(file, " has ", data.rows, " rows, but ",
                             step.input(0).file(), " has ", phase.rows);
    phase.rows = data.rows;
    if (data.rows < (training ? phase.batch_size : 1))
      return InvalidArgument(file, " has ", data.rows,
                             " rows, too few for a batch of ",
                             phase.batch_size);
    if (const int64_t fixed = FixedRows(input); fixed >= 0) {
      if (training ? fixed != phase.batch_size / graph_.replication.replicas ||
                         phase.batch_size % graph_.replication.replicas != 0
                   : data.rows % phase.batch_size != 0)
        return InvalidArgument(
            "'", input.key, "' takes exactly ", fixed, " rows, so ",
            training ? "batch_size must be that times the replicas"
                     : "the file must have a multiple of that",
            "; or export the model with a batch dimension of None");
    }
    Shape shape = data.row_shape;
    shape.insert(shape.begin(),
                 training ? phase.batch_size : PartialShape::kUnknownDim);
    const std::string batch = Add(
        name, "_ReadBatch", {step_},
        {{"dtype", AttrValue::Type(input.dtype)},
         {"shape", AttrValue::Shape(PartialShape(shape))},
         {"files", AttrValue::Strings(data.files)},
         {"arrays", AttrValue::Strings(data.arrays)},
         {"batch_size", AttrValue::Int(phase.batch_size)},
         {"training", AttrValue::Bool(training)},
         {"shuffle", AttrValue::Bool(!job_.has_shuffle() || job_.shuffle())},
         {"seed", AttrValue::Int(job_.seed())}});
    phase.callable.target.push_back(Add(name + "/supply", "_Supply",
                                        {input.tensor, batch},
                                        {{"T", AttrValue::Type(input.dtype)}}));
    return absl::OkStatus();
  }

  // Other outputs, such as a precision, may be NaN for good reason.
  void AddLossChecks() {
    const std::vector<SignatureTensor>& outputs =
        graph_.train.signature.outputs;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!IsFloating(outputs[i].dtype) ||
          (outputs.size() > 1 &&
           !absl::StrContains(absl::AsciiStrToLower(outputs[i].key), "loss")))
        continue;
      graph_.train.callable.target.push_back(
          Add(absl::StrCat("check_loss_", i), "_CheckLoss",
              {outputs[i].tensor, step_},
              {{"T", AttrValue::Type(outputs[i].dtype)}}));
    }
    graph_.train.callable.target.push_back(step_);
  }

  void AddStreams(const Graph& step) {
    const DeviceSet& devices = graph_.local->devices();
    const Replication& replication = graph_.replication;
    std::set<int> used;
    for (int device = 0;
         replication.replicas > 1 &&
         device < replication.replicas * replication.devices_each;
         ++device)
      used.insert(device);
    for (const auto& node : step.nodes())
      used.insert(devices.IndexOf(node->device).value_or(0));
    for (const int device : used) {
      const std::string scope = absl::StrCat("streams_", graph_.streams.size());
      const std::string saved = Placeholder(scope + "/saved", DType::kString);
      graph_.streams.push_back(
          {Add(scope + "/get", "_GetRandomState", {}, {}, devices[device].name),
           saved,
           Add(scope + "/set", "_SetRandomState", {saved}, {},
               devices[device].name)});
    }
  }

  const pb::Job& job_;
  JobGraph& graph_;
  std::string first_step_;
  std::string end_step_;
  std::string step_;
};

}  // namespace

pb::CallableOptions ToProto(const CallableOptions& options) {
  pb::CallableOptions proto;
  proto.mutable_feed()->Add(options.feed.begin(), options.feed.end());
  proto.mutable_fetch()->Add(options.fetch.begin(), options.fetch.end());
  proto.mutable_target()->Add(options.target.begin(), options.target.end());
  return proto;
}

absl::StatusOr<JobGraph> JobGraph::Build(const pb::Job& job, Model model,
                                         std::vector<std::string> devices) {
  JobGraph graph = {.model = std::move(model)};
  TROUPE_ASSIGN_OR_RETURN(graph.size, SizeOfJob(job, graph.model));
  graph.replication = ReplicationOf(job, graph.size);
  if (devices.empty()) {
    TROUPE_ASSIGN_OR_RETURN(devices, DevicesOf(graph.size));
  }
  if (std::ssize(devices) < graph.size.workers)
    return BlameField(
        graph.replication.replicas > 1 ? "replicas" : "model",
        InvalidArgument("the job needs ", graph.size.workers,
                        " workers, but the cluster has ", devices.size(),
                        "; start more, or use --cluster ",
                        graph.size.local_cluster));
  const std::filesystem::path source = job.model();
  if (std::error_code unused; std::filesystem::equivalent(
          job.output(),
          IsNamedAsSavedModel(source) ? source.parent_path() : source, unused))
    return BlameField(
        "output",
        InvalidArgument(
            "it cannot be the model itself, which a resumed job reads again"));
  std::vector<DeviceInfo> infos;
  infos.reserve(devices.size());
  for (const std::string& device : devices) infos.push_back({device});
  graph.local = std::make_unique<SessionGraph>(
      BuiltinOps(), DeviceSet(std::move(infos)), /*allow_soft_placement=*/true);
  TROUPE_RETURN_IF_ERROR(BlameField(
      "model", graph.local->Extend(graph.model.meta_graph.graph_def())));
  TROUPE_RETURN_IF_ERROR(Builder(job, graph).Run());
  return graph;
}

}  // namespace troupe
