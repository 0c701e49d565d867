#include "runtime/graph/shapes/shape_inference.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "runtime/graph/function_body.h"
#include "runtime/graph/shapes/shape_rules.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

bool IsIndexType(DType dtype) {
  return dtype == DType::kInt32 || dtype == DType::kInt64;
}

// Drops whatever a rule produced that breaks the contract of TensorFacts.
void Sanitize(TensorFacts& facts, DType dtype) {
  if (facts.shape.rank() > kMaxRank) facts.shape = {};
  const int64_t count =
      facts.shape.has_rank() ? NumElements(facts.shape.dims()) : -1;
  if (!IsIndexType(dtype) || count != std::ssize(facts.elements) ||
      count > TensorFacts::kMaxElements)
    facts.elements.clear();
  for (std::optional<int64_t>& element : facts.elements) {
    if (element && dtype == DType::kInt32 && !std::in_range<int32_t>(*element))
      element.reset();
  }
  if (facts.elements == PartialElements(facts.elements.size()))
    facts.elements.clear();
}

void ApplyHints(const Node& node, std::vector<TensorFacts>& outputs) {
  const std::vector<PartialShape>& hints = node.attrs.Shapes("_output_shapes");
  if (hints.size() != outputs.size()) return;
  for (size_t i = 0; i < hints.size(); ++i) {
    if (const auto merged = outputs[i].shape.Merge(hints[i]))
      outputs[i].shape = *merged;
  }
}

}  // namespace

// Follows calls into function bodies. Nested calls and loops can multiply the
// work, so it is rationed; past the ration, results are unknown.
class ShapeInference::Calls final : public CallFollower {
 public:
  Calls(const Graph& graph, ShapeOptions options)
      : graph_(graph), options_(options) {}

  std::vector<TensorFacts> ResultsOf(
      const FunctionRef& function,
      const std::vector<TensorFacts>& arguments) override {
    if (depth_ == kMaxDepth || work_left_ <= 0) return {};
    work_left_ -= std::ssize(arguments) + 1;
    const std::shared_ptr<const FunctionBody> body = BodyOf(function);
    if (body == nullptr || body->args.size() != arguments.size()) return {};
    work_left_ -= body->graph.size();
    ShapeInference inner(body->graph, options_, this, &arguments);
    ++depth_;
    inner.Update().IgnoreError();  // The node at fault may never run.
    --depth_;
    std::vector<TensorFacts> results;
    for (const Node* result : body->results)
      results.push_back(inner.FactsOf(result->inputs[0]));
    return results;
  }

 private:
  static constexpr int kMaxDepth = 16;
  static constexpr int64_t kMaxWork = 1 << 20;  // In nodes.

  // Null if the function is missing or broken.
  std::shared_ptr<const FunctionBody> BodyOf(const FunctionRef& function) {
    const Function* found = graph_.functions().Find(function.name);
    if (found == nullptr) return nullptr;
    const auto cached = bodies_.find(function.name);
    if (cached != bodies_.end()) return cached->second;
    absl::StatusOr<FunctionBody> built = InstantiateFunction(graph_, function);
    const auto body =
        built.ok() ? std::make_shared<const FunctionBody>(*std::move(built))
                   : nullptr;
    if (found->signature.attrs.empty()) bodies_[function.name] = body;
    return body;
  }

  const Graph& graph_;
  const ShapeOptions options_;
  std::map<std::string, std::shared_ptr<const FunctionBody>> bodies_;
  int depth_ = 0;
  int64_t work_left_ = kMaxWork;
};

ShapeInference::ShapeInference(const Graph& graph, ShapeOptions options)
    : graph_(&graph),
      options_(options),
      own_calls_(std::make_unique<Calls>(graph, options)),
      calls_(own_calls_.get()) {}

ShapeInference::ShapeInference(const Graph& body, ShapeOptions options,
                               Calls* calls,
                               const std::vector<TensorFacts>* arguments)
    : graph_(&body), options_(options), calls_(calls), arguments_(arguments) {}

ShapeInference::ShapeInference(ShapeInference&&) noexcept = default;
ShapeInference::~ShapeInference() = default;

absl::Status ShapeInference::Update() {
  const int first =
      std::min(std::exchange(updated_, graph_->size()), graph_->size());
  facts_.resize(graph_->size());
  // TopologicalOrder takes time for the old nodes too, and a graph may grow by
  // one node at a time.
  if (first + 1 == graph_->size()) return Infer(*graph_->node(first));
  if (first == graph_->size()) return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                          TopologicalOrder(*graph_, first));
  absl::Status status;
  for (const Node* node : order) status.Update(Infer(*node));
  return status;
}

absl::Status ShapeInference::Infer(const Node& node) {
  std::vector<const TensorFacts*> inputs;
  for (const Output& input : node.inputs) {
    // A loop's later rounds may differ from its first.
    const bool is_opaque =
        input.node == nullptr || IsBackEdge(*input.node, node);
    inputs.push_back(&FactsOf(is_opaque ? Output() : input));
  }
  ShapeContext context(node, std::move(inputs), options_.trust_hints, *calls_);
  const Function* function = graph_->functions().Find(node.op);
  if (node.role == NodeRole::kArg && arguments_ != nullptr) {
    const int64_t index = node.attrs.Int("index");
    if (index < std::ssize(*arguments_))
      context.SetFacts(0, (*arguments_)[index]);
  } else if (function != nullptr && node.schema == &function->signature) {
    context.SetAllFacts(context.Call({node.op, node.attrs}, 0));
  } else if (node.schema != nullptr) {
    if (const ShapeRule rule = FindShapeRule(*node.schema)) rule(context);
  }
  std::vector<TensorFacts>& outputs = OutputsOf(node) = context.TakeOutputs();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const PortType type = node.output_types[i];
    // An assignment may change a reference variable before it is read.
    if (type.is_ref && !options_.trust_hints) outputs[i] = {};
    if (type.is_ref) outputs[i].elements.clear();
    Sanitize(outputs[i], type.dtype);
  }
  if (options_.trust_hints) ApplyHints(node, outputs);
  if (context.status().ok()) return absl::OkStatus();
  return Annotate(context.status(), node.Describe());
}

std::vector<TensorFacts>& ShapeInference::OutputsOf(const Node& node) {
  if (node.id >= std::ssize(facts_)) facts_.resize(node.id + 1);
  facts_[node.id].resize(node.output_types.size());
  return facts_[node.id];
}

absl::Status ShapeInference::Refine(Output output, const PartialShape& shape) {
  const std::optional<PartialShape> merged = ShapeOf(output).Merge(shape);
  if (!merged)
    return InvalidArgument("tensor '", output.name(), "' has shape ",
                           ShapeOf(output), ", not ", shape);
  OutputsOf(*output.node)[output.index].shape = *merged;
  return absl::OkStatus();
}

void ShapeInference::Assume(Output output, TensorFacts facts) {
  Sanitize(facts, output.type().dtype);
  OutputsOf(*output.node)[output.index] = std::move(facts);
}

const TensorFacts& ShapeInference::FactsOf(Output output) const {
  if (output.node == nullptr || output.node->id >= std::ssize(facts_))
    return NoFacts();
  const std::vector<TensorFacts>& outputs = facts_[output.node->id];
  return output.index < std::ssize(outputs) ? outputs[output.index] : NoFacts();
}

std::optional<Tensor> ShapeInference::ConstantValue(Output output) const {
  if (output.node->role == NodeRole::kConst) {
    Tensor value = output.node->attrs.TensorValue("value");
    if (value.has_value() && value.dtype() == output.type().dtype) return value;
    return std::nullopt;
  }
  const TensorFacts& facts = FactsOf(output);
  const PortType type = output.type();
  const std::optional<Shape> values = KnownElements(facts);
  if (!values || !IsIndexType(type.dtype) || type.is_ref) return std::nullopt;
  absl::StatusOr<Tensor> tensor =
      Tensor::Allocate(type.dtype, facts.shape.dims());
  if (!tensor.ok()) return std::nullopt;
  if (type.dtype == DType::kInt32) {
    std::ranges::copy(*values, tensor->data<int32_t>());
  } else {
    std::ranges::copy(*values, tensor->data<int64_t>());
  }
  return *std::move(tensor);
}

}  // namespace troupe
