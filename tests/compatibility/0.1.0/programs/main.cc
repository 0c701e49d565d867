// Uses release 0.1.0's C++ API: what its library exports, and the types that
// those functions name. Options are given in full and in order, since a
// designated initializer breaks when two fields change places.
#include <troupe/troupe.h>

#include <cstdlib>
#include <iostream>

#include "actors/options.h"
#include "client/callable.h"
#include "client/cluster.h"
#include "client/delegate.h"
#include "client/graph.h"
#include "client/jobs.h"
#include "client/session.h"
#include "cluster/cluster_options.h"
#include "cluster/jobs/job_info.h"
#include "cluster/training/job_progress.h"
#include "runtime/core/allocator.h"
#include "runtime/core/attributes.h"
#include "runtime/core/buffer.h"
#include "runtime/core/cancellation.h"
#include "runtime/core/device.h"
#include "runtime/core/dtype.h"
#include "runtime/core/kernel.h"
#include "runtime/core/kernel_registry.h"
#include "runtime/core/resource.h"
#include "runtime/core/shape.h"
#include "runtime/core/status.h"
#include "runtime/core/tensor.h"
#include "runtime/core/transport.h"
#include "runtime/executor/custom_ops.h"
#include "runtime/graph/import_options.h"
#include "runtime/graph/op_registry.h"
#include "runtime/graph/op_schema.h"
#include "runtime/io/signature.h"

namespace {

using troupe::AttrValue;
using troupe::DType;
using troupe::PartialShape;
using troupe::Session;
using troupe::Tensor;
using Tensors = std::vector<Tensor>;

constexpr char kGraph[] = "graph_job/model.pbtxt";
constexpr char kJob[] = "graph_job/job.textproto";
// A GraphDef of one NoOp called "extra".
constexpr char kExtra[] = "\n\r\n\005extra\022\004NoOp";
constexpr std::chrono::seconds kPatience{100};

void Require(const absl::Status& status, int line) {
  if (status.ok()) return;
  std::cerr << "line " << line << ": " << status << "\n";
  std::exit(1);
}
void Require(bool holds, int line) {
  Require(holds ? absl::OkStatus() : troupe::Internal("it is false"), line);
}
template <typename T>
T Require(absl::StatusOr<T> result, int line) {
  Require(result.status(), line);
  return *std::move(result);
}
#define REQUIRE(...) Require((__VA_ARGS__), __LINE__)

Tensor Ones(int64_t columns) {
  return REQUIRE(
      Tensor::FromValues({2, columns}, std::vector<float>(2 * columns, 1)));
}

void UseTypesAndErrors() {
  using enum DType;
  int number = 0;
  for (DType dtype :
       {kInvalid,    kFloat,  kDouble,    kInt32,   kUint8,   kInt16,
        kInt8,       kString, kComplex64, kInt64,   kBool,    kQint8,
        kQuint8,     kQint32, kBfloat16,  kQint16,  kQuint16, kUint16,
        kComplex128, kHalf,   kResource,  kVariant, kUint32,  kUint64})
    REQUIRE(static_cast<int>(dtype) == number++);
  REQUIRE(troupe::ElementSize(kHalf) == sizeof(troupe::Half{.bits = 0}) &&
          troupe::kDTypeOf<decltype(troupe::Bfloat16{.bits = 0})> ==
              kBfloat16 &&
          troupe::kDTypeOf<troupe::ResourcePtr> == kResource &&
          troupe::kDTypeOf<troupe::VariantPtr> == kVariant &&
          troupe::IsPlain(kBool) && troupe::IsFloating(kHalf) &&
          troupe::IsInteger(kInt8) &&
          troupe::DTypeFromName(troupe::DTypeName(kFloat)) == kFloat);

  const PartialShape rows(troupe::Shape{PartialShape::kUnknownDim, 3});
  REQUIRE(rows.has_rank() && rows.rank() < troupe::kMaxRank &&
          !rows.IsFullyKnown() && rows.Accepts({2, 3}) &&
          rows.Merge(PartialShape()) == rows &&
          rows.ToString() == troupe::ShapeText(rows.dims()) &&
          troupe::NumElements({2, 3}) == 6);

  for (const absl::Status& error :
       {troupe::Aborted("a"), troupe::AlreadyExists("a"),
        troupe::Cancelled("a"), troupe::DataLoss("a"),
        troupe::DeadlineExceeded("a"), troupe::FailedPrecondition("a"),
        troupe::InvalidArgument("a"), troupe::NotFound("a"),
        troupe::OutOfRange("a"), troupe::PermissionDenied("a"),
        troupe::ResourceExhausted("a"), troupe::Unauthenticated("a"),
        troupe::Unavailable("a"), troupe::Unimplemented("a")})
    REQUIRE(troupe::Annotate(error, "in").message() == "in: a");
  REQUIRE(troupe::Internal(1, kFloat, rows).message() == "1float32[?,3]");
}

void UseTensors() {
  const float memory[] = {1, 2, 3, 4};
  bool released = false;
  Tensor view = REQUIRE(
      Tensor::Borrow(DType::kFloat, {2, 2}, memory, [&] { released = true; }));
  REQUIRE(view.has_value() && view.dtype() == DType::kFloat &&
          view.shape().size() == 2 && view.rank() == 2 && view.dim(0) == 2 &&
          view.size() == 4 && view.bytes() == 16 && view.IsVolatile() &&
          !view.IsSoleOwner() && view.Rows(1, 2).scalar<float>() == 3 &&
          view.Reinterpreted(DType::kUint8, {16}).size() == 16 &&
          REQUIRE(view.Reshaped({4})).flat<float>()[3] == 4);
  Tensor copy = REQUIRE(view.Clone());
  view.Reset();
  REQUIRE(released);
  REQUIRE(copy.Reshape({4}));
  Tensor other = REQUIRE(Tensor::Allocate(DType::kFloat, {4}));
  troupe::SetZero(other);
  troupe::CopyElements(DType::kFloat, copy.raw(), other.raw(), 1);
  other.MarkAliased();
  REQUIRE(other.IsAliased() && other.data<float>()[0] == 1 &&
          Tensor::Vector<std::string>({"a", "b"}).size() == 2);

  troupe::Buffer buffer;
  buffer.release = [](troupe::Buffer* self) { self->aliased = true; };
  buffer.Ref();
  buffer.Unref();
  REQUIRE(buffer.HasOneOwner() && buffer.references == 1 && !buffer.borrowed);
  Tensor().Adopt(&buffer, nullptr, DType::kFloat, {0}, 0);
  REQUIRE(buffer.aliased);

  troupe::Allocator allocator(/*limit_bytes=*/1 << 20);
  copy = REQUIRE(allocator.Copy(copy));
  REQUIRE(allocator.AllocateInto(other, DType::kInt32, {3}));
  REQUIRE(allocator.bytes_in_use() >= int64_t{troupe::kBufferAlignment} &&
          !allocator.Allocate(DType::kFloat, {1 << 20}).ok());
  allocator.Trim();
}

void UseAttributes() {
  troupe::Attributes attrs;
  attrs.Set("i", AttrValue::Int(1));
  attrs.Set("f", AttrValue::Float(2));
  attrs.Set("b", AttrValue::Bool(true));
  attrs.Set("t", AttrValue::Type(DType::kBool));
  attrs.Set("s", AttrValue::String("s"));
  attrs.Set("shape", AttrValue::Shape(PartialShape({3})));
  attrs.Set("tensor", AttrValue::OfTensor(Ones(1)));
  attrs.Set("is", AttrValue::Ints({1, 2}));
  attrs.Set("ts", AttrValue::Types({DType::kBool}));
  attrs.Set("ss", AttrValue::Strings({"s"}));
  attrs.Set("call", AttrValue::Function({.name = "f", .attrs = {}}));
  REQUIRE(attrs.Int("i") == 1 && attrs.Float("f") == 2 && attrs.Bool("b") &&
          attrs.Type("t") == attrs.Types("ts")[0] &&
          attrs.String("s") == attrs.Strings("ss")[0] &&
          attrs.Shape("shape").rank() == 1 && attrs.Ints("is")[1] == 2 &&
          attrs.TensorValue("tensor").size() == 2 &&
          attrs.Floats("none").empty() && attrs.Shapes("none").empty() &&
          attrs.Find("call")->functions[0].name == "f");
  attrs.Erase("b");
  const troupe::Attributes::Entry& first = attrs.entries()[0];
  REQUIRE(first.first == "call");
  using enum troupe::AttrKind;
  for (troupe::AttrKind kind :
       {kNone, kInt, kFloat, kBool, kType, kString, kShape, kTensor, kFunction,
        kPlaceholder, kOpaque}) {
    const AttrValue empty = {.kind = kind,
                             .is_list = true,
                             .ints = {},
                             .floats = {},
                             .strings = {},
                             .shapes = {},
                             .tensors = {},
                             .functions = {}};
    REQUIRE(empty.size() == 0);
  }
}

struct Count final : troupe::Resource {
  using Resource::Resource;
  void Clear() override { calls = 0; }
  int calls = 0;
};

// Scales its input, and counts its calls.
class Scale final : public troupe::Kernel {
 public:
  Scale(troupe::KernelSetup& setup, float extra)
      : factor_(setup.attrs.Float("factor") * extra) {
    const troupe::KernelEnvironment& environment = setup.environment;
    count_ =
        REQUIRE(environment.resources->FindOrCreate<Count>("", setup.name));
    environment.resources->Clear("other");
    REQUIRE(setup.op == "Scale" && count_->name() == setup.name &&
            setup.input_types[0] == setup.output_types[0] &&
            setup.input_is_constant.size() == 1 && setup.status.ok() &&
            setup.functions != nullptr && environment.device->threads() == 1);
    [[maybe_unused]] const troupe::FileAccess* files = environment.files;
    if (factor_ == 0) setup.Fail(troupe::InvalidArgument("no factor"));
  }

  absl::Status Compute(troupe::KernelContext& context) override {
    TROUPE_RETURN_IF_ERROR(context.stop().Check());
    const Tensor& x = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(Tensor * y, context.AllocateOutputOver(0, 0));
    context.device().ParallelFor(x.size(), 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        y->data<float>()[i] = factor_ * x.data<float>()[i];
    });
    return context.SetScalarOutput(1, ++count_->calls);
  }

 private:
  const float factor_;
  std::shared_ptr<Count> count_;
};

absl::Status Swap(troupe::KernelContext& context) {
  REQUIRE(context.num_inputs() == 2 && context.num_outputs() == 2 &&
          !context.CanOverwrite(0) && context.device().ThreadsFor(1) == 1);
  REQUIRE(context.Allocate(context.output_type(0), {1}));
  REQUIRE(context.device().allocator().Allocate(DType::kBool, {}));
  REQUIRE(context.AllocateOutput(0, {}).value() == &context.output(0));
  context.SetOutput(0, context.TakeInput(1));
  context.ForwardInput(0, 1);
  return absl::OkStatus();
}

std::shared_ptr<const troupe::CustomOps> MakeOps() {
  auto ops = std::make_shared<troupe::CustomOps>();
  const troupe::KernelFactory scale = troupe::KernelOf<Scale>(1.5F);
  REQUIRE(ops->Add(
      "Scale(x: float32) -> (y: float32, calls: int32) [factor: float = 2] "
      "stateful",
      scale));
  const troupe::KernelFunction swap = Swap;
  REQUIRE(ops->Add("Swap(a: T, b: T) -> (c: T, d: T) [T: type]",
                   troupe::KernelOf(swap)));
  [[maybe_unused]] const troupe::OpRegistry& schemas = ops->ops();
  [[maybe_unused]] const troupe::KernelRegistry& kernels = ops->kernels();
  return ops;
}

void UseTheDelegate() {
  troupe::Delegate delegate;
  REQUIRE(delegate.Prepare(troupe::DelegateOptions{
      .threads = 1, .memory_limit = 1 << 20, .custom_ops = MakeOps()}));
  REQUIRE(delegate.prepared());
  const Tensor two = Tensor::Scalar(2.0F), five = Tensor::Scalar(5.0F);
  REQUIRE(REQUIRE(delegate.Execute("Scale", {two}, {}))[0].scalar<float>() ==
          6);
  REQUIRE(REQUIRE(delegate.Execute("Swap", {two, five}))[0].scalar<float>() ==
          5);

  const troupe::HostNode node = {
      .index = 0, .op = "Square", .inputs = {0}, .outputs = {1}, .attrs = {}};
  const troupe::HostGraph graph = {
      .name = "square",
      .inputs = {troupe::HostGraph::Input{.tensor = 0, .dtype = DType::kFloat}},
      .nodes = {node},
      .outputs = {1}};
  const troupe::HostRoutine same = {
      .name = "same",
      .input_types = {DType::kFloat},
      .output_types = {DType::kFloat},
      .run = [](absl::Span<const Tensor> in) { return Tensors{in[0]}; }};
  const troupe::Delegate::Selector all = [](const std::string&) {
    return true;
  };
  REQUIRE(delegate.RegisterFunctions({graph}, all));
  REQUIRE(delegate.RegisterRoutines({same}, all));
  REQUIRE(delegate.Execute("same", REQUIRE(delegate.Execute("square", {two}))));

  const troupe::HostContext context = &graph;
  troupe::BufferMap& buffers = delegate.GetBufferMap(context);
  const troupe::ReleaseMap& releases = delegate.GetReleaseMap(context);
  buffers[0] = five;
  delegate.PlanReleases(context, graph, /*kept=*/{0});
  REQUIRE(delegate.Invoke(context, node));
  const troupe::Delegate::Segment segment = REQUIRE(delegate.Compile(graph));
  REQUIRE(delegate.Invoke(context, segment));
  delegate.ReleaseAfter(context, node);
  REQUIRE(buffers[1].scalar<float>() == 25 && !releases.contains(0));
  delegate.Forget(context);

  troupe::CancellationToken token;
  bool told = false;
  const uint64_t subscription = token.Subscribe([&] { told = true; });
  delegate.SetCancellation(&token);
  token.Cancel();
  token.Unsubscribe(subscription);
  const troupe::StopSignal stop = {
      .token = &token, .aborted = nullptr, .deadline = troupe::kNoDeadline};
  REQUIRE(told && token.cancelled() && troupe::Clock::now() < stop.deadline &&
          absl::IsCancelled(stop.Check()) &&
          absl::IsCancelled(delegate.Execute("Square", {two}).status()));
}

void UseCallables(Session& session) {
  const troupe::CallableOptions options = {
      .feed = {"x"}, .fetch = {"mean"}, .target = {"note"}};
  REQUIRE(options == options && troupe::CallableOptions() < options);
  troupe::Callable mean = REQUIRE(session.Compile(options));
  const troupe::ProgramShape& shape = mean.GetProgramShape();
  const troupe::TensorSpec& x = shape.parameters[0];
  REQUIRE(!mean.IsNull() && mean.handle() != 0 && shape.results.size() == 1 &&
          x.name == "x" && x.dtype == DType::kFloat && x.shape.rank() == 2);

  troupe::CancellationToken token;
  troupe::RunMetadata metadata;
  const troupe::RunOptions run = {
      .timeout = kPatience, .cancellation = &token, .metadata = &metadata};
  Tensors fetches;
  REQUIRE(mean.Run({Ones(4)}, &fetches, run));
  const troupe::RunMetadata::NodeTiming& timing = metadata.nodes.at(0);
  REQUIRE(timing.device == session.devices()[0] && !timing.node.empty() &&
          !timing.op.empty() && timing.start_ns > 0 && timing.duration_ns >= 0);
  Tensor buffer = REQUIRE(Tensor::Allocate(DType::kFloat, {4}));
  REQUIRE(mean.RunInto({Ones(4)}, {&buffer, 1}, run));
  REQUIRE(mean.RunAsync({Ones(4)}, run).get());
  REQUIRE(buffer.scalar<float>() == 1);

  const std::string bytes =
      REQUIRE(mean.Snapshot(troupe::SnapshotOptions{.variables = true}));
  const auto elsewhere = REQUIRE(Session::Create("", {}));
  REQUIRE(REQUIRE(elsewhere->CompileSnapshot(bytes)).Run({Ones(4)}, &fetches));
  REQUIRE(mean.Reset());
  mean = troupe::Callable();

  const troupe::CallableHandle handle = REQUIRE(session.MakeCallable(options));
  REQUIRE(session.RunCallable(handle, {Ones(4)}, &fetches, run));
  REQUIRE(session.RunCallable(handle, {Ones(4)}, &fetches, &metadata));
  REQUIRE(session.ReleaseCallable(handle));

  const troupe::NamedTensors feeds = {{"y", Ones(1)}};
  const troupe::PartialRunHandle partial = REQUIRE(
      session.PRunSetup({.feed = {"x", "y"}, .fetch = {"rows", "mean"}}));
  REQUIRE(session.PRun(partial, feeds, {"rows"}, &fetches, {}));
  REQUIRE(fetches[0].scalar<float>() == 2);
  session.AbandonPRun(partial);
}

void UseSessions() {
  const std::unique_ptr<Session> session = REQUIRE(
      Session::Load(kGraph, troupe::SessionOptions{.cluster = "local://2",
                                                   .threads = 1,
                                                   .custom_ops = MakeOps(),
                                                   .on = std::nullopt,
                                                   .allow_soft_placement = true,
                                                   .force_actors = true,
                                                   .optimize = false,
                                                   .replicas = 1,
                                                   .shared_containers = {},
                                                   .tags = {}}));
  REQUIRE(session->Extend(kExtra));
  REQUIRE(session->Run({}, {}, {"init", "extra"}, nullptr));
  UseCallables(*session);
  REQUIRE(session->SaveCheckpoint("cpp/saved"));
  REQUIRE(session->Run({}, {}, {"init"}, nullptr));
  REQUIRE(session->RestoreCheckpoint("cpp/saved"));
  Tensors fetches;
  REQUIRE(session->Run({}, {"seen_total"}, {}, &fetches, {}));
  REQUIRE(fetches[0].scalar<float>() == 20);
  REQUIRE(session->Close());

  const auto model = REQUIRE(Session::Load("keras_job/model"));
  const troupe::Signature& serving = model->signatures().at("serving_default");
  const troupe::SignatureTensor& x = serving.inputs[0];
  REQUIRE(x.key == "x" && !x.tensor.empty() && x.dtype == DType::kFloat &&
          x.shape.rank() == 2 && serving.outputs.size() == 1);
  REQUIRE(REQUIRE(model->CompileSignature("serving_default"))
              .Run({Ones(4)}, &fetches));
}

void ComposeAGraph() {
  troupe::ComposedGraph graph(troupe::SessionOptions{.threads = 1});
  REQUIRE(graph.Import(kExtra));
  Session* session = REQUIRE(graph.StartSession());
  const troupe::ImportResults results = REQUIRE(
      graph.Import(graph.ToGraphDef(),
                   troupe::ImportOptions{.prefix = "again",
                                         .uniquify_prefix = true,
                                         .uniquify_names = true,
                                         .default_device = "/task:0",
                                         .input_map = {{"^unused", "^extra"}},
                                         .control_dependencies = {"extra"},
                                         .return_tensors = {},
                                         .return_nodes = {"extra"}}));
  REQUIRE(graph.HasNode("again/extra") && results.return_tensors.empty() &&
          results.missing_unused_inputs.size() == 1);
  REQUIRE(session->Run({}, {}, results.return_nodes, nullptr));
}

void UseACluster(const troupe::Cluster& cluster) {
  REQUIRE(cluster.is_client() && !cluster.Serve().ok());
  const auto session = REQUIRE(Session::Load(kGraph, {.on = cluster}));
  REQUIRE(REQUIRE(session->Compile({.feed = {"x"}, .fetch = {"mean"}}))
              .Publish("mean", {"rows"}, {"average"}));
  const troupe::Callable shared = REQUIRE(cluster.Attach("mean"));
  REQUIRE(shared.GetProgramShape().results[0].name == "average");
  const troupe::ClusterStatus status = REQUIRE(session->cluster().GetStatus());
  REQUIRE(status.master_pid > 0 && status.sessions == 1 && status.plans == 1 &&
          status.published.at(0) == "mean");
  const troupe::WorkerStatus& worker = status.workers.at(0);
  REQUIRE(worker.device == session->devices()[0] && worker.pid > 0 &&
          worker.state == "READY" && worker.plans == 1 &&
          worker.bytes_in_use >= 0 && worker.in_process_bytes_sent == 0 &&
          worker.actor_bytes_sent == 0 && worker.mpi_bytes_sent == 0 &&
          worker.waiting.empty());
  REQUIRE(cluster.Unpublish("mean"));
  REQUIRE(cluster.Reset({"shared"}));
}

void UseJobs(const troupe::ClusterOptions& options) {
  const troupe::SubmitOptions for_slurm = {
      .max_restarts = 1, .sbatch = {"time=5"}, .program = "it"};
  REQUIRE(REQUIRE(REQUIRE(troupe::Jobs::Connect({.cluster = "slurm://batch"}))
                      .BatchScript(kJob, for_slurm))
              .find("--time=5") != std::string::npos);

  const troupe::Jobs jobs = REQUIRE(troupe::Jobs::Connect(options));
  const troupe::JobId id = REQUIRE(jobs.Submit(kJob, {})).id;
  std::string log;
  int updates = 0;
  const troupe::JobInfo job = REQUIRE(jobs.Wait(
      id, troupe::WaitOptions{
              .timeout = kPatience,
              .cancellation = nullptr,
              .on_update = [&](const troupe::JobInfo&) { ++updates; },
              .on_log = [&](const std::string& text) { log += text; }}));
  using enum troupe::JobInfo::State;
  for (const auto other : {kQueued, kRunning, kFailed, kCancelled})
    REQUIRE(job.state != other);
  REQUIRE(job.finished() && job.state == kSucceeded &&
          job.state_name() == "SUCCEEDED" && job.name == "graph" &&
          job.note.empty() && job.error.ok() && job.workers == 2 &&
          job.devices.empty() && job.restarts == 0 &&
          job.submitted > std::chrono::sys_seconds() && updates > 0);
  const troupe::JobProgress& progress = job.progress;
  const std::map<std::string, double>& train = progress.train;
  const std::map<std::string, double>& evaluate = progress.evaluate;
  REQUIRE(progress.steps == 14 && progress.total_steps == 14 &&
          progress.resumed_from_step == 5 && progress.samples_per_second > 0 &&
          progress.seconds_left >= 0 && !progress.stopped &&
          evaluate.at("tally") == 14 && !troupe::ScalarsText(train).empty() &&
          troupe::ProgressText(progress).starts_with("step 14/14"));
  REQUIRE(REQUIRE(jobs.List()).at(0).id == REQUIRE(jobs.Get(id)).id &&
          REQUIRE(jobs.ReadLog(id)).starts_with(log) &&
          absl::IsFailedPrecondition(jobs.Cancel(id).status()));
}

}  // namespace

int main(int argc, char** argv) {
  REQUIRE(argc == 2);
  UseTypesAndErrors();
  UseTensors();
  UseAttributes();
  UseTheDelegate();
  UseSessions();
  ComposeAGraph();
  const troupe::ClusterOptions options = {
      .cluster = argv[1],
      .threads = 1,
      .memory_limit = 0,
      .custom_ops = nullptr,
      .mpi_communicator = nullptr,
      .insecure = false,
      .failure_timeout = kPatience,
      .transfer_limits = troupe::TransferLimits{.inline_bytes = 1 << 15,
                                                .actor_chunk_bytes = 1 << 18,
                                                .actor_credits = 8,
                                                .mpi_chunk_bytes = 1 << 28}};
  const troupe::Cluster cluster = REQUIRE(troupe::Cluster::Connect(options));
  UseACluster(cluster);
  UseJobs(options);
  REQUIRE(cluster.ShutDown());
}
