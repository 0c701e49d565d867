#include "client/c/session.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "client/cpp/session_internals.h"
#include "proto/config.pb.h"
#include "runtime/graph/codec/export.h"
#include "runtime/graph/codec/import.h"
#include "runtime/io/model/model.h"

namespace troupe::c {
namespace {

constexpr size_t kMaxCachedCallables = 256;

absl::StatusOr<std::vector<std::string>> NamesOf(
    absl::Span<const TF_Output> outputs, const TF_Graph& graph) {
  const LockGuard lock(graph.mutex);
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Output> tensors,
                          graph.FromC(outputs));
  std::vector<std::string> names;
  for (const Output& tensor : tensors) names.push_back(tensor.name());
  return names;
}

// Gives the session `part`, which is of `graph`.
absl::Status Extend(Session& session, const DeviceView& devices,
                    const TF_Graph& graph, pb::GraphDef part) {
  graph.mutex.AssertHeld();
  TROUPE_RETURN_IF_ERROR(graph.naming);
  devices.Translate(part);
  return session.Extend(part.SerializeAsString());
}

bool ShapesSuit(absl::Span<const Tensor> feeds, const Callable& callable) {
  const std::vector<TensorSpec>& specs = callable.GetProgramShape().parameters;
  for (size_t i = 0; i < std::min(feeds.size(), specs.size()); ++i) {
    if (!specs[i].shape.Accepts(feeds[i].shape())) return false;
  }
  return true;
}

absl::StatusOr<TF_Session*> NewSession(TF_Graph* graph,
                                       const TF_SessionOptions& options) {
  TROUPE_ASSIGN_OR_RETURN(const DeviceView devices, DeviceView::For(options));
  TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Session> session,
                          Session::Create("", devices.Apply(options.session)));
  const LockGuard lock(graph->mutex);
  TROUPE_RETURN_IF_ERROR(
      Extend(*session, devices, *graph, ExportGraphDef(graph->graph)));
  return new TF_Session(graph, std::move(session), options.timeout, devices);
}

absl::StatusOr<TF_Session*> LoadSession(const TF_SessionOptions& options,
                                        const char* folder,
                                        const std::vector<std::string>& tags,
                                        TF_Graph* graph,
                                        TF_Buffer* meta_graph_def) {
  if (meta_graph_def != nullptr)
    TROUPE_RETURN_IF_ERROR(CheckEmpty(meta_graph_def));
  // TensorFlow's C API loads a model that has lost its variables.
  TROUPE_ASSIGN_OR_RETURN(const Model model,
                          ReadModel(folder, tags, IfVariablesLost::kReadGraph));
  TROUPE_ASSIGN_OR_RETURN(const DeviceView devices, DeviceView::For(options));
  std::optional<Model> translated;
  if (devices.cpus > 1)
    devices.Translate(
        *translated.emplace(model).meta_graph.mutable_graph_def());
  TROUPE_ASSIGN_OR_RETURN(
      std::unique_ptr<Session> session,
      SessionInternals::Load(translated ? *translated : model,
                             devices.Apply(options.session)));
  const LockGuard lock(graph->mutex);
  if (graph->version > 0)
    TROUPE_RETURN_IF_ERROR(
        Extend(*session, devices, *graph, ExportGraphDef(graph->graph)));
  TROUPE_RETURN_IF_ERROR(
      ExtendGraph(model.meta_graph.graph_def(), graph->graph));
  graph->Publish();
  if (meta_graph_def != nullptr)
    TROUPE_RETURN_IF_ERROR(Serialize(model.meta_graph, meta_graph_def));
  return new TF_Session(graph, std::move(session), options.timeout, devices);
}

absl::Status Reset(const SessionOptions& options,
                   std::vector<std::string> containers) {
  if (containers.empty()) containers.emplace_back();
  TROUPE_ASSIGN_OR_RETURN(const Cluster cluster,
                          Cluster::Connect({.cluster = options.cluster,
                                            .threads = options.threads}));
  return cluster.Reset(containers);
}

// `trace` is null if none was asked for.
absl::Status SerializeTrace(const RunMetadata* trace, TF_Buffer* buffer) {
  pb::RunMetadata proto;
  if (trace == nullptr) return Serialize(proto, buffer);
  pb::RunMetadata::StepStats& step = *proto.mutable_step_stats();
  std::map<std::string, pb::RunMetadata::DeviceStats*> devices;
  for (const RunMetadata::NodeTiming& timing : trace->nodes) {
    pb::RunMetadata::DeviceStats*& device = devices[timing.device];
    if (device == nullptr) {
      device = step.add_dev_stats();
      device->set_device(timing.device);
    }
    pb::RunMetadata::NodeStats& node = *device->add_node_stats();
    node.set_node_name(timing.node);
    node.set_timeline_label(absl::StrCat(timing.node, " = ", timing.op, "()"));
    node.set_all_start_nanos(timing.start_ns);
    node.set_op_end_rel_nanos(timing.duration_ns);
    node.set_all_end_rel_nanos(timing.duration_ns);
    node.set_all_start_micros(timing.start_ns / 1000);
    node.set_op_end_rel_micros(timing.duration_ns / 1000);
    node.set_all_end_rel_micros(timing.duration_ns / 1000);
  }
  return Serialize(proto, buffer);
}

}  // namespace

std::chrono::nanoseconds Timeout(int64_t milliseconds) {
  constexpr int64_t kCentury = int64_t{100} * 365 * 24 * 3600 * 1000;
  return std::chrono::milliseconds(
      milliseconds > 0 && milliseconds < kCentury ? milliseconds : 0);
}

absl::Status RunFromC(const RunArguments& arguments, RunFunction run) {
  std::fill(arguments.fetches.begin(), arguments.fetches.end(), nullptr);
  RunOptions options = arguments.defaults;
  RunMetadata trace;
  if (arguments.run_metadata != nullptr)
    TROUPE_RETURN_IF_ERROR(CheckEmpty(arguments.run_metadata));
  if (arguments.run_options != nullptr) {
    pb::RunOptions proto;
    TROUPE_RETURN_IF_ERROR(Parse(arguments.run_options, "RunOptions", proto));
    if (proto.timeout_in_ms() > 0)
      options.timeout = Timeout(proto.timeout_in_ms());
    if (proto.trace_level() != 0 && arguments.run_metadata != nullptr)
      options.metadata = &trace;
  }
  absl::InlinedVector<Tensor, 8> feeds;
  for (const TF_Tensor* feed : arguments.feeds) {
    TROUPE_ASSIGN_OR_RETURN(feeds.emplace_back(), FromC(feed));
  }
  std::vector<Tensor> fetches;
  absl::Status status = run(absl::MakeSpan(feeds), &fetches, options);
  // Clients read the buffer after a failure too.
  if (arguments.run_metadata != nullptr)
    status.Update(SerializeTrace(options.metadata, arguments.run_metadata));
  TROUPE_RETURN_IF_ERROR(status);
  return AllToC(absl::MakeSpan(fetches), arguments.fetches.data());
}

absl::Status CallableCache::Run(
    Session& session, Key key,
    absl::FunctionRef<absl::StatusOr<CallableOptions>()> name,
    absl::Span<const Tensor> feeds, std::vector<Tensor>* fetches,
    const RunBudget& budget) {
  key.emplace_back();
  for (bool any_feed_shape = false;; any_feed_shape = true) {
    key.back() = any_feed_shape ? 1 : 0;
    std::shared_ptr<const Callable> callable = Find(key);
    if (callable == nullptr) {
      TROUPE_ASSIGN_OR_RETURN(CallableOptions names, name());
      names.any_feed_shape = any_feed_shape;
      TROUPE_ASSIGN_OR_RETURN(
          Callable compiled, session.CompileWithin(names, budget.ForCompile()));
      callable = Keep(key, std::move(compiled));
    }
    if (any_feed_shape || ShapesSuit(feeds, *callable))
      return callable->Run(feeds, fetches, budget.ForStep());
  }
}

std::shared_ptr<const Callable> CallableCache::Find(const Key& key) {
  const LockGuard lock(mutex_);
  const auto found = cache_.find(key);
  if (found == cache_.end()) return nullptr;
  found->second.last_use = ++uses_;
  return found->second.callable;
}

std::shared_ptr<const Callable> CallableCache::Keep(const Key& key,
                                                    Callable compiled) {
  // Releasing a plan waits for the workers, so these two outlive the lock.
  const auto callable = std::make_shared<const Callable>(std::move(compiled));
  Cached evicted;
  const LockGuard lock(mutex_);
  if (cache_.size() >= kMaxCachedCallables) {
    const auto oldest = std::min_element(
        cache_.begin(), cache_.end(), [](const auto& a, const auto& b) {
          return a.second.last_use < b.second.last_use;
        });
    evicted = std::move(oldest->second);
    cache_.erase(oldest);
  }
  return cache_.try_emplace(key, Cached{callable, ++uses_})
      .first->second.callable;
}

extern "C" {

TF_SessionOptions* TF_NewSessionOptions() { return new TF_SessionOptions; }

void TF_DeleteSessionOptions(TF_SessionOptions* options) { delete options; }

void TF_SetTarget(TF_SessionOptions* options, const char* target) {
  options->session.cluster = target;
}

void TF_SetConfig(TF_SessionOptions* options, const void* config, size_t length,
                  TF_Status* status) {
  pb::ConfigProto proto;
  if (!Report(Parse(Bytes(config, length), "ConfigProto", proto), status))
    return;
  options->session.allow_soft_placement = proto.allow_soft_placement();
  options->session.threads = std::max(proto.intra_op_parallelism_threads(), 0);
  options->timeout = Timeout(proto.operation_timeout_in_ms());
  const auto& counts = proto.device_count();
  options->cpus = counts.contains("CPU") ? counts.at("CPU") : 1;
  options->forbids_gpus = counts.contains("GPU") && counts.at("GPU") == 0;
}

TF_Session* TF_NewSession(TF_Graph* graph, const TF_SessionOptions* options,
                          TF_Status* status) {
  return ValueOr(NewSession(graph, *options), status);
}

TF_Session* TF_LoadSessionFromSavedModel(
    const TF_SessionOptions* options, const TF_Buffer* /*run_options*/,
    const char* folder, const char* const* tags, int num_tags, TF_Graph* graph,
    TF_Buffer* meta_graph_def, TF_Status* status) {
  const auto tag_list = Array(tags, num_tags);
  return ValueOr(
      LoadSession(*options, folder, {tag_list.begin(), tag_list.end()}, graph,
                  meta_graph_def),
      status);
}

void TF_CloseSession(TF_Session* session, TF_Status* status) {
  Report(session->Close(), status);
}

void TF_DeleteSession(TF_Session* session, TF_Status* status) {
  delete session;
  Report(absl::OkStatus(), status);
}

void TF_Reset(const TF_SessionOptions* options, const char** containers,
              int num_containers, TF_Status* status) {
  const auto names = Array(containers, num_containers);
  Report(Reset(options->session, {names.begin(), names.end()}), status);
}

void TF_ExtendSession(TF_Session* session, TF_Status* status) {
  Report(session->CatchUp(), status);
}

void TF_SessionRun(TF_Session* session, const TF_Buffer* run_options,
                   const TF_Output* inputs, TF_Tensor* const* input_values,
                   int num_inputs, const TF_Output* outputs,
                   TF_Tensor** output_values, int num_outputs,
                   const TF_Operation* const* targets, int num_targets,
                   TF_Buffer* run_metadata, TF_Status* status) {
  const Endpoints endpoints = {Array(inputs, num_inputs),
                               Array(outputs, num_outputs),
                               Array(targets, num_targets)};
  const auto run = [&](absl::Span<Tensor> feeds, std::vector<Tensor>* fetches,
                       const RunOptions& options) {
    return session->Run(endpoints, feeds, fetches, options);
  };
  Report(RunFromC({{session->timeout},
                   run_options,
                   Array(input_values, num_inputs),
                   Array(output_values, num_outputs),
                   run_metadata},
                  run),
         status);
}

}  // extern "C"
}  // namespace troupe::c

TF_Session::TF_Session(TF_Graph* graph,
                       std::unique_ptr<troupe::Session> session,
                       std::chrono::nanoseconds timeout,
                       troupe::c::DeviceView devices)
    : SessionBase{std::move(session), timeout, devices}, graph_(graph) {
  ++graph_->holders;
  MarkCaughtUp();
}

TF_Session::~TF_Session() {
  Close().IgnoreError();  // Frees all the cached plans in one go.
  if (catching_up_.valid()) catching_up_.wait();
  TF_DeleteGraph(graph_);
}

void TF_Session::MarkCaughtUp() {
  node_count_ = graph_->graph.size();
  for (const auto& [name, function] : graph_->graph.functions().all())
    function_names_.insert(name);
  graph_version_ = graph_->version.load();
}

absl::Status TF_Session::CatchUp() {
  if (graph_version_ == graph_->version) return absl::OkStatus();
  const troupe::LockGuard lock(graph_->mutex);
  if (graph_version_ == graph_->version) return absl::OkStatus();
  troupe::pb::GraphDef news = troupe::ExportNodes(graph_->graph, node_count_);
  for (const auto& [name, function] : graph_->graph.functions().all()) {
    if (!function_names_.contains(name))
      *news.mutable_library()->add_function() = *function->definition;
  }
  TROUPE_RETURN_IF_ERROR(
      troupe::c::Extend(*session, devices, *graph_, std::move(news)));
  MarkCaughtUp();
  return absl::OkStatus();
}

absl::Status TF_Session::CatchUpBy(troupe::Clock::time_point deadline) {
  if (deadline == troupe::kNoDeadline) return CatchUp();
  for (const int64_t wanted = graph_->version; graph_version_ < wanted;) {
    std::shared_future<absl::Status> attempt;
    {
      const troupe::LockGuard lock(mutex_);
      if (!catching_up_.valid() || catching_up_.wait_for(std::chrono::seconds(
                                       0)) == std::future_status::ready)
        catching_up_ =
            std::async(std::launch::async, [this] { return CatchUp(); });
      attempt = catching_up_;
    }
    if (attempt.wait_until(deadline) != std::future_status::ready) {
      return troupe::DeadlineExceeded(
          "while the session took in the graph's new nodes: the run passed its "
          "deadline");
    }
    TROUPE_RETURN_IF_ERROR(attempt.get());
  }
  return absl::OkStatus();
}

absl::StatusOr<troupe::CallableOptions> TF_Session::Name(
    const troupe::c::Endpoints& endpoints) {
  TROUPE_RETURN_IF_ERROR(CatchUp());
  troupe::CallableOptions names;
  TROUPE_ASSIGN_OR_RETURN(names.feed,
                          troupe::c::NamesOf(endpoints.feeds, *graph_));
  TROUPE_ASSIGN_OR_RETURN(names.fetch,
                          troupe::c::NamesOf(endpoints.fetches, *graph_));
  for (const TF_Operation* target : endpoints.targets) {
    TROUPE_ASSIGN_OR_RETURN(const troupe::Node* node, graph_->NodeOf(target));
    names.target.push_back(node->name);
  }
  return names;
}

absl::Status TF_Session::Run(const troupe::c::Endpoints& endpoints,
                             absl::Span<const troupe::Tensor> feeds,
                             std::vector<troupe::Tensor>* fetches,
                             const troupe::RunOptions& options) {
  TROUPE_RETURN_IF_ERROR(CheckOpen());
  // Nodes that are added later cannot change what a callable computes.
  troupe::c::CallableCache::Key key;
  for (const absl::Span<const TF_Output> outputs :
       {endpoints.feeds, endpoints.fetches}) {
    key.push_back(std::ssize(outputs));
    for (const TF_Output& output : outputs) {
      key.push_back(reinterpret_cast<intptr_t>(output.oper));
      key.push_back(output.index);
    }
  }
  for (const TF_Operation* target : endpoints.targets)
    key.push_back(reinterpret_cast<intptr_t>(target));
  const troupe::RunBudget budget(options);
  const auto name = [&]() -> absl::StatusOr<troupe::CallableOptions> {
    TROUPE_RETURN_IF_ERROR(CatchUpBy(budget.deadline()));
    return Name(endpoints);
  };
  return callables.Run(*session, std::move(key), name, feeds, fetches, budget);
}
