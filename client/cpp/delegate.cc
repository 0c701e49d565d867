#include "troupe/delegate.h"

#include <atomic>
#include <deque>
#include <numeric>
#include <utility>

#include "client/cpp/delegate_graph.h"
#include "client/cpp/eager_context.h"
#include "runtime/core/mutex.h"
#include "runtime/executor/custom_op_registry.h"

namespace troupe {
namespace {

// A routine's function has one node, of this op.
constexpr char kRoutineOp[] = "_HostRoutine";
constexpr char kRoutineSignature[] =
    "(args: Tin) -> (results: Tout) [Tin: list(type), Tout: list(type), "
    "routine: int] stateful";

// The host's routines by number. They keep their addresses. Thread-safe.
class RoutineTable {
 public:
  int64_t Add(const HostRoutine& routine) {
    const LockGuard lock(mutex_);
    routines_.push_back(routine);
    return std::ssize(routines_) - 1;
  }

  const HostRoutine* Find(int64_t number) {
    const LockGuard lock(mutex_);
    return number >= 0 && number < std::ssize(routines_) ? &routines_[number]
                                                         : nullptr;
  }

 private:
  Mutex mutex_;
  std::deque<HostRoutine> routines_ ABSL_GUARDED_BY(mutex_);
};

class RoutineKernel final : public Kernel {
 public:
  RoutineKernel(KernelSetup& setup, const std::shared_ptr<RoutineTable>& table)
      : routine_(table->Find(setup.attrs.Int("routine"))) {
    if (routine_ == nullptr)
      setup.Fail(NotFound("the host has no such routine"));
  }

  absl::Status Compute(KernelContext& context) override {
    return Annotate(Call(context), routine_->name);
  }

 private:
  absl::Status Call(KernelContext& context) const {
    std::vector<Tensor> inputs;
    for (int i = 0; i < context.num_inputs(); ++i)
      inputs.push_back(context.TakeInput(i));
    TROUPE_ASSIGN_OR_RETURN(std::vector<Tensor> results, routine_->run(inputs));
    if (std::ssize(results) != context.num_outputs())
      return InvalidArgument("the routine gave ", results.size(),
                             " results, not ", context.num_outputs());
    for (int i = 0; i < context.num_outputs(); ++i) {
      if (!results[i].has_value() ||
          results[i].dtype() != context.output_type(i))
        return InvalidArgument("the routine's result ", i,
                               " must be a tensor of type ",
                               context.output_type(i));
      // The host may use the memory behind a borrowed result for its next one.
      if (results[i].IsVolatile()) {
        TROUPE_ASSIGN_OR_RETURN(results[i],
                                context.device().allocator().Copy(results[i]));
      }
      context.SetOutput(i, std::move(results[i]));
    }
    return absl::OkStatus();
  }

  const HostRoutine* const routine_;
};

HostGraph GraphThatCalls(const HostRoutine& routine, int64_t number) {
  HostGraph graph = {routine.name};
  HostNode call = {.op = kRoutineOp};
  for (const DType dtype : routine.input_types) {
    call.inputs.push_back(static_cast<int>(call.inputs.size()));
    graph.inputs.push_back({call.inputs.back(), dtype});
  }
  call.outputs.resize(routine.output_types.size());
  std::iota(call.outputs.begin(), call.outputs.end(),
            static_cast<int>(call.inputs.size()));
  call.attrs.Set("Tin", AttrValue::Types(routine.input_types));
  call.attrs.Set("Tout", AttrValue::Types(routine.output_types));
  call.attrs.Set("routine", AttrValue::Int(number));
  graph.outputs = call.outputs;
  graph.nodes.push_back(std::move(call));
  return graph;
}

absl::StatusOr<std::vector<Tensor>> Gather(const BufferMap& buffers,
                                           const std::vector<int>& tensors) {
  std::vector<Tensor> values;
  values.reserve(tensors.size());
  for (const int tensor : tensors) {
    const auto found = buffers.find(tensor);
    if (found == buffers.end())
      return FailedPrecondition(
          "tensor ", tensor,
          " is not in the buffer map: it was never set, or has been released");
    values.push_back(found->second);
  }
  return values;
}

void Scatter(std::vector<Tensor> values, const std::vector<int>& tensors,
             BufferMap& buffers) {
  for (size_t i = 0; i < values.size(); ++i)
    buffers[tensors[i]] = std::move(values[i]);
}

// An output counts as used by its maker, so that one without readers is freed.
template <typename Visitor>
void ForEachUse(const HostNode& node, const Visitor& visit) {
  for (const int tensor : node.inputs) visit(tensor);
  for (const int tensor : node.outputs) visit(tensor);
}

// What Prepare makes. Thread-safe.
struct DelegateEngine {
  DelegateEngine(const EagerContext::Options& options,
                 std::shared_ptr<RoutineTable> table)
      : context(options), routines(std::move(table)) {}

  EagerContext context;
  const std::shared_ptr<RoutineTable> routines;
  std::atomic<int64_t> segments{0};
};

// A host context's maps, which the host lets one thread use at a time.
struct ContextState {
  void Release(int tensor, int node) {
    const auto last = last_readers.find(tensor);
    if (last != last_readers.end() && last->second == node)
      buffers.erase(tensor);
  }

  BufferMap buffers;
  ReleaseMap last_readers;
};

}  // namespace

struct Delegate::Segment::Impl {
  std::shared_ptr<const EagerOp> op;
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::vector<std::pair<int, int>> uses;  // Tensor and node.
};

// The engine, once it is made, and a context's state keep their addresses, so
// the lock is held only to find them.
struct Delegate::Impl {
  absl::StatusOr<DelegateEngine*> GetEngine() {
    const LockGuard lock(mutex);
    if (engine == nullptr)
      return FailedPrecondition(
          "the delegate is not ready; call Prepare first");
    return engine.get();
  }

  ContextState& StateOf(HostContext context) {
    const LockGuard lock(mutex);
    return contexts[context];
  }

  std::atomic<const CancellationToken*> cancellation{nullptr};
  Mutex mutex;
  std::unique_ptr<DelegateEngine> engine ABSL_GUARDED_BY(mutex);
  std::map<HostContext, ContextState> contexts ABSL_GUARDED_BY(mutex);
};

Delegate::Delegate() : impl_(std::make_unique<Impl>()) {}
Delegate::~Delegate() = default;

absl::Status Delegate::Prepare(const DelegateOptions& options) {
  const LockGuard lock(impl_->mutex);
  if (impl_->engine != nullptr) return absl::OkStatus();
  if (options.threads < 0 || options.memory_limit < 0)
    return InvalidArgument("threads and memory_limit cannot be negative");
  auto routines = std::make_shared<RoutineTable>();
  auto ops = options.custom_ops
                 ? std::make_shared<CustomOps>(*options.custom_ops)
                 : std::make_shared<CustomOps>();
  TROUPE_RETURN_IF_ERROR(ops->Add(absl::StrCat(kRoutineOp, kRoutineSignature),
                                  KernelOf<RoutineKernel>(routines)));
  impl_->engine = std::make_unique<DelegateEngine>(
      EagerContext::Options{options.threads, options.memory_limit,
                            std::move(ops)},
      std::move(routines));
  return absl::OkStatus();
}

bool Delegate::prepared() const { return impl_->GetEngine().ok(); }

void Delegate::SetCancellation(const CancellationToken* token) {
  impl_->cancellation = token;
}

absl::StatusOr<std::vector<Tensor>> Delegate::Execute(
    const std::string& op, absl::Span<const Tensor> inputs,
    const Attributes& attrs) {
  TROUPE_ASSIGN_OR_RETURN(DelegateEngine * engine, impl_->GetEngine());
  return engine->context.Execute(op, inputs, attrs, {impl_->cancellation});
}

absl::Status Delegate::Invoke(HostContext context, const HostNode& node) {
  BufferMap& buffers = GetBufferMap(context);
  const auto run = [&]() -> absl::Status {
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Tensor> inputs,
                            Gather(buffers, node.inputs));
    TROUPE_ASSIGN_OR_RETURN(std::vector<Tensor> outputs,
                            Execute(node.op, inputs, node.attrs));
    TROUPE_RETURN_IF_ERROR(CheckOutputCount(node, outputs.size()));
    Scatter(std::move(outputs), node.outputs, buffers);
    return absl::OkStatus();
  };
  if (const absl::Status status = run(); !status.ok())
    return Annotate(status, DescribeNode(node));
  ReleaseAfter(context, node);
  return absl::OkStatus();
}

absl::StatusOr<Delegate::Segment> Delegate::Compile(const HostGraph& graph) {
  TROUPE_ASSIGN_OR_RETURN(DelegateEngine * engine, impl_->GetEngine());
  // Nodes of one name would share their state, so each segment has a scope.
  TROUPE_ASSIGN_OR_RETURN(
      TranslatedGraph body,
      Translate(graph, absl::StrCat("segment_", ++engine->segments, "/"),
                engine->context.NewGraph()));
  Segment::Impl bound = {.outputs = graph.outputs};
  TROUPE_ASSIGN_OR_RETURN(
      bound.op,
      engine->context.Compile(std::move(body.graph), body.inputs, body.outputs,
                              body.effects, {impl_->cancellation}));
  for (const HostGraph::Input& input : graph.inputs)
    bound.inputs.push_back(input.tensor);
  for (const HostNode& node : graph.nodes)
    ForEachUse(
        node, [&](int tensor) { bound.uses.emplace_back(tensor, node.index); });
  Segment segment;
  segment.impl_ = std::make_shared<Segment::Impl>(std::move(bound));
  return segment;
}

absl::Status Delegate::Invoke(HostContext context, const Segment& segment) {
  if (segment.impl_ == nullptr)
    return FailedPrecondition("the segment is empty; Compile makes one");
  ContextState& state = impl_->StateOf(context);
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Tensor> inputs,
                          Gather(state.buffers, segment.impl_->inputs));
  TROUPE_ASSIGN_OR_RETURN(
      std::vector<Tensor> outputs,
      segment.impl_->op->Run(inputs, {impl_->cancellation}));
  Scatter(std::move(outputs), segment.impl_->outputs, state.buffers);
  for (const auto& [tensor, node] : segment.impl_->uses)
    state.Release(tensor, node);
  return absl::OkStatus();
}

absl::Status Delegate::RegisterFunctions(absl::Span<const HostGraph> subgraphs,
                                         const Selector& selector) {
  TROUPE_ASSIGN_OR_RETURN(DelegateEngine * engine, impl_->GetEngine());
  for (const HostGraph& subgraph : subgraphs) {
    if (selector && !selector(subgraph.name)) continue;
    if (subgraph.name.empty())
      return InvalidArgument("a function needs a name");
    const absl::StatusOr<TranslatedGraph> body =
        Translate(subgraph, "", engine->context.NewGraph());
    const absl::Status added =
        body.ok()
            ? engine->context.AddFunction(ToFunction(*body, subgraph.name))
            : body.status();
    TROUPE_RETURN_IF_ERROR(Annotate(added, "function '" + subgraph.name + "'"));
  }
  return absl::OkStatus();
}

absl::Status Delegate::RegisterRoutines(absl::Span<const HostRoutine> routines,
                                        const Selector& selector) {
  TROUPE_ASSIGN_OR_RETURN(DelegateEngine * engine, impl_->GetEngine());
  for (const HostRoutine& routine : routines) {
    if (selector && !selector(routine.name)) continue;
    if (!routine.run)
      return InvalidArgument("the routine '", routine.name,
                             "' has nothing to run");
    TROUPE_RETURN_IF_ERROR(RegisterFunctions(
        {GraphThatCalls(routine, engine->routines->Add(routine))}));
  }
  return absl::OkStatus();
}

BufferMap& Delegate::GetBufferMap(HostContext context) {
  return impl_->StateOf(context).buffers;
}

ReleaseMap& Delegate::GetReleaseMap(HostContext context) {
  return impl_->StateOf(context).last_readers;
}

void Delegate::PlanReleases(HostContext context, const HostGraph& program,
                            absl::Span<const int> kept) {
  ReleaseMap& last_readers = GetReleaseMap(context);
  last_readers.clear();
  for (const HostNode& node : program.nodes)
    ForEachUse(node, [&](int tensor) { last_readers[tensor] = node.index; });
  for (const int tensor : program.outputs) last_readers.erase(tensor);
  for (const int tensor : kept) last_readers.erase(tensor);
}

void Delegate::ReleaseAfter(HostContext context, const HostNode& node) {
  ContextState& state = impl_->StateOf(context);
  ForEachUse(node, [&](int tensor) { state.Release(tensor, node.index); });
}

void Delegate::Forget(HostContext context) {
  // A borrowed tensor's release is the host's code, and runs outside the lock.
  decltype(Impl::contexts)::node_type forgotten;
  const LockGuard lock(impl_->mutex);
  forgotten = impl_->contexts.extract(context);
}

}  // namespace troupe
