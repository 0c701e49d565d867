#include "runtime/stablehlo/translator.h"

#include "runtime/graph/traversal.h"
#include "runtime/stablehlo/rule.h"

namespace troupe::hlo {
namespace {

constexpr int64_t kScratchBytes = int64_t{256} << 10;
// A loop's body is translated a few times, and so an inner loop's many times.
constexpr int kMostNestedCalls = 16;
constexpr int64_t kMostNestedNodes = 1'000'000;

bool CanHold(const TensorType& type) {
  return !ElementText(type.dtype).empty();
}

bool IsPure(const Node& node) {
  return !node.schema->is_stateful && node.traits().calls == Calls::kNothing;
}

}  // namespace

Translator::Translator(const std::vector<GroupInput>& inputs,
                       const TranslateOptions& options)
    : options_(options),
      evaluator_(*options.kernels, kScratchBytes),
      variables_(inputs.size()),
      passed_(builder_.Integer(DType::kBool, 1)) {
  for (int i = 0; i < std::ssize(inputs); ++i)
    args_.push_back(Given(inputs[i], i));
}

Symbol Translator::Given(const GroupInput& input, int index) {
  if (input.variable && *input.variable != index) return args_[*input.variable];
  if (input.is_constant) return Constant(input.elements);
  const Source source = {
      input.variable ? Source::Kind::kVariable : Source::Kind::kInput, index};
  if (input.variable && input.type.dtype == DType::kInvalid)
    return Handle{index};
  const Value value = builder_.Argument(input.type);
  if (!builder_.TakeStatus().ok())
    return Opaque{Source{Source::Kind::kInput, index}};
  given_.emplace_back(value, source);
  if (input.variable) {
    variables_[index] = {value, [value](Value) { return value; }};
    return Handle{index};
  }
  if (input.elements.has_value() && value.size() <= kMostDecidingElements)
    samples_[value.id()] = {input.elements, {index}};
  return value;
}

Symbol Translator::Constant(const Tensor& tensor) {
  if (CanHold(TensorType::Of(tensor))) {
    const Value value = builder_.Constant(tensor);
    if (builder_.TakeStatus().ok()) return value;
  }
  return Opaque{Source{.constant = tensor}};
}

absl::StatusOr<Symbols> Translator::TranslateGroup(const Graph& body,
                                                   Refusals& refusals) {
  return Walk(body, args_, &refusals);
}

absl::StatusOr<Symbols> Translator::Call(const FunctionRef& function,
                                         Symbols args) {
  TROUPE_RETURN_IF_ERROR(builder_.status());
  const auto body = options_.functions->find(function.name);
  if (body == options_.functions->end())
    return Internal("the plan lacks function '", function.name, "'");
  nested_nodes_ += body->second.size();
  if (call_depth_ >= kMostNestedCalls || nested_nodes_ > kMostNestedNodes)
    return Unimplemented("its loops and branches are nested too deeply");
  ++call_depth_;
  absl::StatusOr<Symbols> results = Walk(body->second, args, nullptr);
  --call_depth_;
  return results;
}

absl::StatusOr<Symbols> Translator::Walk(const Graph& graph,
                                         const Symbols& args,
                                         Refusals* refusals) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                          ExecutionOrder(graph));
  std::vector<Symbols> outputs(graph.size());
  // What follows a refused node is left for when the rest is grouped anew.
  std::vector<bool> is_skipped(graph.size());
  Symbols results;
  for (const Node* node : order) {
    ForEachSource(*node, [&](const Node* source) {
      if (is_skipped[source->id]) is_skipped[node->id] = true;
    });
    if (is_skipped[node->id]) continue;
    Symbols inputs;
    for (const Output& input : node->inputs)
      inputs.push_back(outputs[input.node->id][input.index]);
    const auto index = static_cast<size_t>(node->attrs.Int("index"));
    if (node->role == NodeRole::kArg) {
      if (index >= args.size()) return Internal("a body lacks an argument");
      outputs[node->id] = {args[index]};
      continue;
    }
    if (node->role == NodeRole::kRetval) {
      results.resize(std::max(results.size(), index + 1));
      results[index] = std::move(inputs[0]);
      continue;
    }
    const int first_made = builder_.next_id();
    if (refusals != nullptr) {
      current_ = node;
      passed_ = builder_.Integer(DType::kBool, 1);
      wanted_ = Value();
    }
    absl::StatusOr<Symbols> made = TranslateNode(*node, inputs);
    if (!made.ok() && refusals == nullptr)
      return Annotate(made.status(), node->Describe());
    if (!made.ok()) {
      Refuse(*node, inputs, made.status(), *refusals);
      is_skipped[node->id] = true;
      continue;
    }
    outputs[node->id] = *std::move(made);
    if (refusals == nullptr) continue;
    if (passed_.AsInt() != 1) verdicts_.emplace_back(node, passed_);
    for (const Symbol& symbol : outputs[node->id]) {
      const auto* value = std::get_if<Value>(&symbol);
      if (value != nullptr && value->id() >= first_made)
        makers_[value->id()] = node;
    }
  }
  return results;
}

// If the node needs a value that the group computes, it is enough to compute
// that on the host: it is then an input of the node's group.
void Translator::Refuse(const Node& node, const Symbols& inputs,
                        const absl::Status& why, Refusals& refusals) {
  const auto maker = wanted_ && options_.may_specialize &&
                             wanted_.size() <= kMostDecidingElements
                         ? makers_.find(wanted_.id())
                         : makers_.end();
  if (const Padded* padded = FindPadded(inputs)) {
    refusals.emplace(padded->origin->name, kLengthIsOpen);
  } else if (maker != makers_.end()) {
    refusals.emplace(maker->second->name,
                     absl::StrCat("it decides a shape in ", node.Describe()));
  } else {
    refusals.emplace(node.name, why.message());
  }
}

absl::StatusOr<Symbols> Translator::TranslateNode(const Node& node,
                                                  Symbols inputs) {
  if (node.role == NodeRole::kConst) {
    const Tensor value = node.attrs.TensorValue("value");
    if (!value.has_value() || value.dtype() != node.output_types[0].dtype)
      return Unimplemented("its value is not of its type");
    return Symbols{Constant(value)};
  }
  if (node.traits().forwards) return inputs;
  const Rule rule = FindRule(node);
  if (!rule.translate) return Unimplemented("its op has no translation");
  const std::optional<std::vector<Sample>> samples =
      TryToEvaluate(node, inputs);
  if (samples && (samples->empty() || samples->front().inputs.empty())) {
    Symbols constants;
    for (const Sample& sample : *samples)
      constants.push_back(Constant(sample.elements));
    return constants;
  }
  OpContext context(*this, node, std::move(inputs), rule.widens);
  const absl::Status status = FindPadded(context.symbols()) != nullptr
                                  ? TranslateWithPadding(context, rule)
                                  : rule.translate(context);
  absl::Status failure = builder_.TakeStatus();
  failure.Update(status);
  TROUPE_RETURN_IF_ERROR(failure);
  TROUPE_ASSIGN_OR_RETURN(Symbols outputs, context.TakeOutputs());
  for (size_t i = 0; samples && i < outputs.size(); ++i) {
    const auto* value = std::get_if<Value>(&outputs[i]);
    if (value != nullptr && !value->is_constant())
      samples_.try_emplace(value->id(), (*samples)[i]);
  }
  return outputs;
}

std::optional<std::vector<Translator::Sample>> Translator::TryToEvaluate(
    const Node& node, const Symbols& inputs) {
  if (!IsPure(node)) return std::nullopt;
  std::vector<Tensor> elements;
  std::set<int> deciding;
  for (const Symbol& symbol : inputs) {
    const auto* value = std::get_if<Value>(&symbol);
    if (value == nullptr || value->size() > Builder::kMostPrinted)
      return std::nullopt;
    if (value->is_constant()) {
      elements.push_back(value->definition().constant);
      continue;
    }
    const auto sample = samples_.find(value->id());
    if (sample == samples_.end()) return std::nullopt;
    elements.push_back(sample->second.elements);
    deciding.insert(sample->second.inputs.begin(), sample->second.inputs.end());
  }
  const auto outputs = Evaluate(node, std::move(elements));
  if (!outputs.ok()) return std::nullopt;
  std::vector<Sample> samples;
  for (const Tensor& output : *outputs) {
    if (!CanHold(TensorType::Of(output)) ||
        output.size() > Builder::kMostPrinted)
      return std::nullopt;
    const absl::StatusOr<Tensor> kept = output.Clone();
    if (!kept.ok()) return std::nullopt;
    samples.push_back({*kept, deciding});
  }
  return samples;
}

absl::StatusOr<Tensor> Translator::ElementsOf(Value value) {
  TROUPE_RETURN_IF_ERROR(builder_.status());
  if (value.is_constant()) return value.definition().constant;
  const auto sample = samples_.find(value.id());
  if (sample == samples_.end()) {
    wanted_ = value;
    return Unimplemented("its shapes depend on computed values");
  }
  if (!options_.may_specialize)
    return Unimplemented("its shapes depend on values that keep changing");
  deciding_inputs_.insert(sample->second.inputs.begin(),
                          sample->second.inputs.end());
  return sample->second.elements;
}

void Translator::Check(Value condition) {
  if (condition.size() > 0) passed_ = passed_ & All(condition);
}

absl::StatusOr<Value> Translator::Draw(const Node& node, uint64_t blocks) {
  if (call_depth_ > 0)
    return Unimplemented("it draws from a stream in a loop or a branch");
  const Value start = builder_.Argument({DType::kUint64, {3}});
  given_.emplace_back(
      start, Source{Source::Kind::kDraw, static_cast<int>(draws_.size())});
  draws_.push_back({&node, blocks});
  return start;
}

void Translator::Write(Handle handle, Value value,
                       std::function<Value(Value)> if_passed) {
  variable(handle) = {
      value, region_depth_ == 0 ? std::move(if_passed) : nullptr, current_};
}

Symbols Translator::State() const {
  Symbols state = {passed_};
  for (const VariableState& variable : variables_)
    state.push_back(variable.value ? Symbol(variable.value) : Opaque());
  return state;
}

void Translator::SetState(absl::Span<const Symbol> state) {
  passed_ = std::get<Value>(state[0]);
  for (size_t i = 0; i < variables_.size(); ++i) {
    const auto* held = std::get_if<Value>(&state[i + 1]);
    const Value value = held != nullptr ? *held : Value();
    if (value != variables_[i].value)
      variables_[i] = {value, nullptr, current_};
  }
}

}  // namespace troupe::hlo
