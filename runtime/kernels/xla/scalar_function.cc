#include "runtime/kernels/xla/scalar_function.h"

#include <cstring>
#include <utility>

#include "runtime/graph/codec/carried_function.h"
#include "runtime/graph/traversal.h"
#include "runtime/kernels/xla/arrays.h"

namespace troupe::xla {
namespace {

std::vector<DType> TypesOf(const std::vector<PortType>& ports) {
  std::vector<DType> types(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) types[i] = ports[i].dtype;
  return types;
}

// When all its inputs have one shape.
bool TreatsElementsApart(const Node& node) {
  if (node.op == "Bitcast") {
    return ElementSize(node.input_types[0].dtype) ==
           ElementSize(node.output_types[0].dtype);
  }
  return node.traits().is_elementwise() || node.traits().forwards ||
         node.op == "Select";
}

// Whether `node` is an argument or a result that is among `types`.
bool IsPortOf(const Node& node, const std::vector<DType>& types) {
  const int64_t index = node.attrs.Int("index");
  return index >= 0 && index < std::ssize(types) &&
         types[index] == node.attrs.Type("T");
}

}  // namespace

ScalarFunction::ScalarFunction(KernelSetup& setup, const std::string& attr,
                               const std::vector<DType>& argument_types,
                               const std::vector<DType>& result_types)
    : result_types_(result_types),
      varies_(argument_types.size(), true),
      results_(result_types.size(), -1) {
  ExpectPlainTypes(setup);
  setup.Fail(Annotate(Read(setup, attr, argument_types),
                      absl::StrCat("the function in '", attr, "'")));
}

absl::Status ScalarFunction::Read(KernelSetup& setup, const std::string& attr,
                                  const std::vector<DType>& argument_types) {
  TROUPE_ASSIGN_OR_RETURN(const Graph body, CarriedFunction(setup.attrs, attr));
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                          TopologicalOrder(body));
  Shape first_outputs(body.size(), 0);
  size_t arguments = 0;
  bool types_suit = true;
  for (const Node* node : order) {
    Shape inputs;
    for (const Output& input : node->inputs)
      inputs.push_back(first_outputs[input.node->id] + input.index);
    if (node->role == NodeRole::kArg) {
      types_suit = IsPortOf(*node, argument_types);
      first_outputs[node->id] = node->attrs.Int("index");
      ++arguments;
    } else if (node->role == NodeRole::kRetval) {
      types_suit = IsPortOf(*node, result_types_);
      if (types_suit) results_[node->attrs.Int("index")] = inputs[0];
    } else {
      first_outputs[node->id] = std::ssize(varies_);
      TROUPE_RETURN_IF_ERROR(AddStep(setup, *node, std::move(inputs)));
    }
    if (!types_suit) break;
  }
  for (const int64_t result : results_) types_suit &= result >= 0;
  if (types_suit && arguments == argument_types.size()) return absl::OkStatus();
  return InvalidArgument(
      "its arguments or results differ in number or type from those expected");
}

absl::Status ScalarFunction::AddStep(KernelSetup& setup, const Node& node,
                                     Shape inputs) {
  if (node.schema == nullptr || node.schema->is_stateful ||
      node.traits().calls != Calls::kNothing ||
      (node.role != NodeRole::kOrdinary && node.role != NodeRole::kConst) ||
      !ScalarFunctionsOf(node).empty())
    return Unimplemented(node.Describe(), " is not supported in it");
  if (node.output_types.empty()) return absl::OkStatus();
  bool varies = false;
  for (const int64_t input : inputs) varies |= varies_[input];
  is_elementwise_ &= !varies || TreatsElementsApart(node);
  steps_.push_back(
      {InnerKernel(setup, node.op, node.attrs, TypesOf(node.input_types),
                   TypesOf(node.output_types)),
       std::move(inputs), std::ssize(varies_), varies});
  varies_.resize(varies_.size() + node.output_types.size(), varies);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Tensor>> ScalarFunction::Evaluate(
    const KernelContext& context, std::vector<Tensor> values) {
  TROUPE_RETURN_IF_ERROR(context.stop().Check());
  const Shape shape = values[0].shape();
  values.resize(varies_.size());
  const auto gather =
      [&](const Shape& numbers,
          bool stretches) -> absl::StatusOr<std::vector<Tensor>> {
    std::vector<Tensor> tensors;
    for (const int64_t number : numbers) {
      tensors.push_back(values[number]);
      if (!stretches) continue;
      TROUPE_ASSIGN_OR_RETURN(tensors.back(),
                              Repeated(context, values[number], shape));
    }
    return tensors;
  };
  for (Step& step : steps_) {
    TROUPE_ASSIGN_OR_RETURN(
        std::vector<Tensor> tensors,
        gather(step.inputs, step.varies && is_elementwise_));
    TROUPE_ASSIGN_OR_RETURN(tensors,
                            step.kernel.Run(context, std::move(tensors)));
    std::move(tensors.begin(), tensors.end(),
              values.begin() + step.first_output);
  }
  return gather(results_, /*stretches=*/true);
}

absl::StatusOr<std::vector<Tensor>> ScalarFunction::Apply(
    const KernelContext& context, const std::vector<Tensor>& arguments) {
  if (is_elementwise_) return Evaluate(context, arguments);
  const int64_t count = arguments[0].size();
  std::vector<Tensor> results(result_types_.size());
  for (size_t r = 0; r < results.size(); ++r) {
    TROUPE_ASSIGN_OR_RETURN(
        results[r], context.Allocate(result_types_[r], arguments[0].shape()));
  }
  for (int64_t i = 0; i < count; ++i) {
    std::vector<Tensor> scalars = arguments;
    for (Tensor& scalar : scalars) {
      TROUPE_ASSIGN_OR_RETURN(scalar, BoxOf(context, scalar, {}, {{}, i}));
    }
    TROUPE_ASSIGN_OR_RETURN(scalars, Evaluate(context, std::move(scalars)));
    for (size_t r = 0; r < results.size(); ++r)
      Put(scalars[r], {i}, results[r]);
  }
  return results;
}

absl::StatusOr<Tensor> ScalarFunction::Apply(const KernelContext& context,
                                             const Tensor& a, const Tensor& b) {
  TROUPE_ASSIGN_OR_RETURN(std::vector<Tensor> results, Apply(context, {a, b}));
  return std::move(results[0]);
}

absl::Status ScalarFunction::Scatter(const KernelContext& context,
                                     const Tensor& updates,
                                     absl::Span<const int64_t> sources,
                                     absl::Span<const int64_t> targets,
                                     Tensor& x) {
  TROUPE_ASSIGN_OR_RETURN(Tensor marks,
                          context.Allocate(DType::kBool, {x.size()}));
  SetZero(marks);
  bool* is_in_batch = marks.data<bool>();
  // A batch ends where a target comes again.
  for (size_t begin = 0, end = 0; begin < targets.size(); begin = end) {
    while (end < targets.size() && !is_in_batch[targets[end]])
      is_in_batch[targets[end++]] = true;
    const auto places = targets.subspan(begin, end - begin);
    for (const int64_t place : places) is_in_batch[place] = false;
    TROUPE_ASSIGN_OR_RETURN(const Tensor old, Taken(context, x, places));
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor given,
        Taken(context, updates, sources.subspan(begin, end - begin)));
    TROUPE_ASSIGN_OR_RETURN(const Tensor combined, Apply(context, old, given));
    Put(combined, places, x);
  }
  return absl::OkStatus();
}

}  // namespace troupe::xla
