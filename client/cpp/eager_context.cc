#include "client/cpp/eager_context.h"

#include <algorithm>

#include "partition/rewrite/inline_calls.h"
#include "partition/rewrite/nested_functions.h"
#include "partition/rewrite/prune_rewrite.h"
#include "partition/rewrite/read_references.h"
#include "partition/rewrite/repeatable.h"
#include "partition/rewrite/support.h"
#include "runtime/core/value_key.h"
#include "runtime/device/file_access.h"
#include "runtime/device/resource.h"
#include "runtime/executor/control_flow_kernels.h"
#include "runtime/executor/custom_op_registry.h"
#include "runtime/executor/steps/leased_plan.h"
#include "runtime/graph/codec/carried_function.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

constexpr size_t kMaxStatelessOps = 4096;

absl::Status NoSuchOp(const std::string& op) {
  return NotFound("there is no op or function named '", op, "'");
}

Attributes PortAttributes(DType dtype, size_t index) {
  Attributes attrs;
  attrs.Set("T", AttrValue::Type(dtype));
  attrs.Set("index", AttrValue::Int(static_cast<int64_t>(index)));
  return attrs;
}

// A function that it runs may have state, whatever the node's op says.
bool MayHaveState(const Graph& graph, const Node& node) {
  return node.schema->is_stateful || CalledFunction(graph, node) ||
         IsFunctionalControlFlow(node) || !ScalarFunctionsOf(node).empty();
}

}  // namespace

absl::StatusOr<std::vector<Tensor>> EagerOp::Run(
    absl::Span<const Tensor> inputs, const StopSignal& stop) const {
  if (inputs.size() != input_types_.size())
    return InvalidArgument("expected ", input_types_.size(),
                           " inputs, but got ", inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].has_value() || inputs[i].dtype() != input_types_[i])
      return InvalidArgument("input ", i, " must be a tensor of type ",
                             input_types_[i]);
  }
  TROUPE_RETURN_IF_ERROR(stop.Check());
  std::vector<Tensor> outputs(output_types_.size());
  TROUPE_RETURN_IF_ERROR(
      plan_->Run(inputs, absl::MakeSpan(outputs), stop, /*trace=*/nullptr));
  return outputs;
}

struct EagerContext::Environment {
  explicit Environment(const Options& options)
      : custom_ops(options.custom_ops),
        ops(custom_ops ? custom_ops->ops() : BuiltinOps()),
        device(custom_ops ? custom_ops->kernels() : CpuKernels(),
               {options.threads > 0 ? options.threads : AvailableCores(),
                options.memory_limit}) {}

  const std::shared_ptr<const CustomOps> custom_ops;
  const OpRegistry& ops;
  CpuDevice device;
  ResourceStore resources;
  FileAccess files;
  KeptValues kept;
  Timer timer;
  Admission admission{device.allocator(), timer};
};

EagerContext::EagerContext(const Options& options)
    : environment_(std::make_shared<Environment>(options)) {}

absl::StatusOr<std::vector<Tensor>> EagerContext::Execute(
    const std::string& op, absl::Span<const Tensor> inputs,
    const Attributes& attrs, const StopSignal& stop) {
  std::vector<DType> types;
  types.reserve(inputs.size());
  for (const Tensor& input : inputs) types.push_back(input.dtype());
  TROUPE_ASSIGN_OR_RETURN(const auto prepared, Prepare(op, types, attrs, stop));
  return prepared->Run(inputs, stop);
}

absl::StatusOr<std::shared_ptr<const EagerOp>> EagerContext::Prepare(
    const std::string& op, const std::vector<DType>& input_types,
    const Attributes& attrs, const StopSignal& stop) {
  ValueKey key;
  key.Add(op);
  key.Add(input_types);
  key.Add(attrs);
  NodeSpec spec;
  {
    const LockGuard lock(mutex_);
    for (const Cache* cache : {&stateless_ops_, &stateful_ops_}) {
      if (const auto found = cache->find(key.bytes()); found != cache->end())
        return found->second;
    }
    spec = {.name = absl::StrCat(op, "_", ++prepared_count_),
            .op = op,
            .attrs = attrs};
  }
  Graph graph = NewGraph();
  for (const DType dtype : input_types) {
    NodeSpec input = {absl::StrCat("_input", graph.size()), "Placeholder"};
    input.attrs.Set("dtype", AttrValue::Type(dtype));
    TROUPE_ASSIGN_OR_RETURN(spec.inputs.emplace_back().node,
                            graph.AddNode(std::move(input)));
  }
  TROUPE_ASSIGN_OR_RETURN(Node * node, graph.AddNode(spec));
  if (node->schema == nullptr) return NoSuchOp(op);
  const bool may_have_state = MayHaveState(graph, *node);
  std::vector<Output> outputs;
  for (int i = 0; i < std::ssize(node->output_types); ++i)
    outputs.push_back({node, i});
  TROUPE_ASSIGN_OR_RETURN(auto prepared, Compile(std::move(graph), spec.inputs,
                                                 outputs, {node}, stop));

  const LockGuard lock(mutex_);
  if (stateless_ops_.size() >= kMaxStatelessOps) stateless_ops_.clear();
  return (may_have_state ? stateful_ops_ : stateless_ops_)
      .try_emplace(key.bytes(), std::move(prepared))
      .first->second;
}

Graph EagerContext::NewGraph() const {
  const LockGuard lock(mutex_);
  return Graph(environment_->ops, functions_);
}

absl::StatusOr<std::shared_ptr<const EagerOp>> EagerContext::Compile(
    Graph graph, const std::vector<Output>& inputs,
    const std::vector<Output>& outputs, std::vector<Node*> targets,
    const StopSignal& stop) {
  std::vector<DType> input_types;
  for (const Output& input : inputs) {
    if (!IsPlaceholder(*input.node))
      return InvalidArgument(
          input.node->Describe(),
          " cannot be an input: each must be a Placeholder of its own");
    const DType dtype = input.type().dtype;
    TROUPE_RETURN_IF_ERROR(graph.Replace(
        input.node, "_Arg", {}, PortAttributes(dtype, input_types.size())));
    input_types.push_back(dtype);
    targets.push_back(input.node);
  }
  std::vector<DType> output_types;
  for (const Output& output : outputs) {
    const DType dtype = output.type().dtype;
    TROUPE_ASSIGN_OR_RETURN(
        targets.emplace_back(),
        graph.AddNode({graph.UniqueName("output"),
                       "_Retval",
                       {output},
                       PortAttributes(dtype, output_types.size())}));
    output_types.push_back(dtype);
  }
  TROUPE_RETURN_IF_ERROR(stop.Check());
  TROUPE_RETURN_IF_ERROR(InlineCalls(graph, 0, /*devices=*/nullptr).status());
  TROUPE_RETURN_IF_ERROR(stop.Check());
  graph.Retain(ReachableFrom(graph, targets));
  NestedFunctions functions;
  TROUPE_RETURN_IF_ERROR(functions.AddFrom(graph));

  TROUPE_RETURN_IF_ERROR(stop.Check());
  auto program = std::make_shared<Program>();
  program->keep_alive = environment_;
  program->device_name = kDeviceName;
  program->device = &environment_->device;
  program->kept = &environment_->kept;
  program->is_repeatable = IsRepeatable(graph, functions);
  program->graph = std::move(graph);
  program->environment = {&environment_->device, &environment_->resources,
                          &environment_->files};
  SupportCheck support(environment_->device.kernels());
  support.Add(program->graph);
  for (auto& [name, body] : functions.bodies()) {
    support.Add(body.graph);
    program->functions.emplace(name, std::move(body.graph));
  }
  TROUPE_RETURN_IF_ERROR(support.status());
  TROUPE_RETURN_IF_ERROR(ReadReferences(program->graph));
  TROUPE_RETURN_IF_ERROR(stop.Check());
  TROUPE_ASSIGN_OR_RETURN(
      auto plan,
      LeasedPlan::Create(std::move(program), environment_->admission));
  return std::make_shared<const EagerOp>(
      std::move(plan), std::move(input_types), std::move(output_types));
}

absl::StatusOr<std::shared_ptr<const OpSchema>> EagerContext::FindSchema(
    const std::string& op) const {
  const LockGuard lock(mutex_);
  if (const auto found = functions_.all().find(op);
      found != functions_.all().end())
    return std::shared_ptr<const OpSchema>(found->second,
                                           &found->second->signature);
  if (const OpSchema* schema = environment_->ops.Find(op))
    return std::shared_ptr<const OpSchema>(environment_, schema);
  return NoSuchOp(op);
}

absl::Status EagerContext::AddFunction(const pb::FunctionDef& definition) {
  const LockGuard lock(mutex_);
  return functions_.Add(definition);
}

absl::Status EagerContext::RemoveFunction(const std::string& name) {
  const LockGuard lock(mutex_);
  if (functions_.Find(name) == nullptr)
    return InvalidArgument("there is no function named '", name, "' to remove");
  FunctionLibrary others;
  for (const auto& [other, function] : functions_.all()) {
    if (other != name)
      TROUPE_RETURN_IF_ERROR(others.Add(*function->definition));
  }
  functions_ = others;
  stateful_ops_.clear();  // All that run a function are among these.
  return absl::OkStatus();
}

std::shared_ptr<const pb::FunctionDef> EagerContext::FindFunction(
    const std::string& name) const {
  const LockGuard lock(mutex_);
  const Function* function = functions_.Find(name);
  return function != nullptr ? function->definition : nullptr;
}

void EagerContext::ClearCache() {
  const LockGuard lock(mutex_);
  stateless_ops_.clear();
  stateful_ops_.clear();
}

}  // namespace troupe
