#include "runtime/executor/program.h"

#include <algorithm>

#include "runtime/executor/dataflow.h"
#include "runtime/executor/groups/group_kernels.h"
#include "runtime/executor/sequence.h"
#include "runtime/graph/plan_attrs.h"
#include "runtime/kernels/queue/waiting_kernel.h"

namespace troupe {

absl::StatusOr<std::unique_ptr<Routine>> FunctionSource::Bind(
    const Graph& graph, const std::string& scope) {
  const bool branches = std::any_of(
      graph.nodes().begin(), graph.nodes().end(), [](const auto& node) {
        return node->role > NodeRole::kRetval || MayWait(node->op);
      });
  if (branches) return Dataflow::Bind(graph, scope, *this, /*outbox=*/nullptr);
  return BindSequence(graph, scope, *this);
}

const Graph* FunctionSource::FindFunction(const std::string& name) const {
  const auto& bodies = uses_groups && !program.grouped_functions.empty()
                           ? program.grouped_functions
                           : program.functions;
  const auto body = bodies.find(name);
  return body != bodies.end() ? &body->second : nullptr;
}

absl::Status FunctionSource::Blame(const Node& node,
                                   const absl::Status& error) const {
  // The innermost node is the cause; the calls around it would only bury it.
  if (error.message().find(program.device_name) != absl::string_view::npos)
    return error;
  return Annotate(error,
                  absl::StrCat(node.Describe(), " on ", program.device_name));
}

absl::StatusOr<std::unique_ptr<Kernel>> FunctionSource::MakeKernel(
    const Node& node, const std::string& scope) {
  KernelSetup setup = {.name = scope + node.name,
                       .op = node.op,
                       .attrs = node.attrs,
                       .environment = program.environment,
                       .functions = this};
  for (const PortType& type : node.input_types)
    setup.input_types.push_back(RuntimeType(type));
  for (const PortType& type : node.output_types)
    setup.output_types.push_back(RuntimeType(type));
  for (const Output& input : node.inputs)
    setup.input_is_constant.push_back(input.node->role == NodeRole::kConst);
  // A Dataflow must be able to ask a kernel that waits, so none is wrapped.
  const bool may_wait = MayWait(node.op);
  absl::StatusOr<std::unique_ptr<Kernel>> kernel =
      may_wait ? MakeWaitingKernel(setup) : program.device->Compile(setup);
  if (!kernel.ok()) return Blame(node, kernel.status());
  if (may_wait) return kernel;
  if (node.attrs.Bool(kPrefetchAttr))
    return WithPrefetch(*std::move(kernel), *this);
  const Kernel* plain = kernel->get();
  std::unique_ptr<Kernel> wrapped =
      program.kept->Wrap(node, setup, *std::move(kernel));
  // Only the nodes of functions have a scope.
  if (wrapped.get() != plain || scope.empty() || setup.may_be_weights.empty())
    return wrapped;
  return KeptInLoop::Wrap(std::move(wrapped), setup.may_be_weights[0],
                          &innermost_loop);
}

absl::Status FunctionSource::ComputeTraced(const Node& node, Kernel& kernel,
                                           KernelContext& context) const {
  const Clock::time_point start = Clock::now();
  const size_t earlier = trace->size();
  WorkNote work;
  const WorkNote::Scope scope(work);
  absl::Status status = kernel.Compute(context);
  // A group that did not run as one module has its parts' rows instead.
  if (!node.traits().runs_module || trace->size() == earlier)
    trace->push_back({&node, start, Clock::now(), work});
  return status;
}

}  // namespace troupe
