#include "runtime/stablehlo/translate.h"

#include <algorithm>
#include <set>

#include "runtime/stablehlo/rule.h"
#include "runtime/stablehlo/saved/specialize.h"
#include "runtime/stablehlo/translator.h"

namespace troupe::hlo {
namespace {

// Works out a module's parameters and results from a finished walk.
class Assembler {
 public:
  Assembler(Translator& translator, Translation& translation)
      : translator_(translator),
        module_(translation.module),
        refusals_(translation.refusals) {
    for (const auto& [value, source] : translator.given()) {
      given_[value.id()] = source;
      if (source.kind == Source::Kind::kVariable) before_[source.index] = value;
    }
  }

  void AddOutputs(const Graph& body, const Symbols& outputs) {
    module_.outputs.resize(outputs.size());
    for (const auto& node : body.nodes()) {
      if (node->role != NodeRole::kRetval) continue;
      const int64_t index = node->attrs.Int("index");
      if (const std::optional<Source> source = SourceOf(outputs[index])) {
        module_.outputs[index] = *source;
      } else if (const auto* padded = std::get_if<Padded>(&outputs[index])) {
        refusals_.emplace(padded->origin->name, kLengthIsOpen);
      } else {
        refusals_.emplace(node->inputs[0].node->name,
                          "it makes a list that the host needs");
      }
    }
  }

  void AddUpdates() {
    const Value passed = AddChecks();
    const bool has_checks = module_.passed.has_value();
    // What only initialises variables needs no module.
    const bool computes =
        !results_.empty() ||
        std::ranges::any_of(translator_.variables(), [&](const auto& state) {
          return state.value && IsComputed(state.value);
        });
    for (int index = 0; index < std::ssize(translator_.variables()); ++index) {
      const Translator::VariableState& state = translator_.variables()[index];
      const Value before = before_[index];
      Value after = state.value;
      if (after == before) continue;
      const bool keeps_type = before && before.type() == after.type();
      if (has_checks && !keeps_type) {
        refusals_.emplace(state.writer->name,
                          "it gives a variable a new shape, which a failed "
                          "check could not undo");
        continue;
      }
      if (has_checks)
        after = state.if_passed ? state.if_passed(passed)
                                : Select(passed, after, before);
      const Source source =
          computes ? Source{Source::Kind::kResult, ResultFor(after)}
                   : *SourceOf(after);
      module_.updates.push_back({index, source});
      if (keeps_type && source.kind == Source::Kind::kResult &&
          taken_results_.insert(source.index).second)
        aliases_[before.id()] = source.index;
    }
  }

  void Print() {
    module_.draws = translator_.draws();
    if (results_.empty()) return;
    Builder& builder = translator_.builder();
    builder.Finish(results_);
    std::vector<Builder::Parameter> parameters;
    for (const auto& [value, source] : translator_.given()) {
      if (!value.definition().is_used) continue;
      Builder::Parameter& parameter = parameters.emplace_back();
      parameter.value = value;
      if (const auto alias = aliases_.find(value.id());
          alias != aliases_.end()) {
        parameter.aliased_result = alias->second;
        module_.aliased.push_back(std::ssize(module_.parameters));
      }
      module_.parameters.push_back(source);
    }
    for (const Value constant : builder.large_constants()) {
      parameters.push_back({constant});
      module_.parameters.push_back(*SourceOf(constant));
    }
    for (const Value result : results_)
      module_.results.push_back(result.type());
    module_.text = builder.Print(parameters);
  }

 private:
  // Whether they all pass; none if there are none.
  Value AddChecks() {
    std::vector<Value> verdicts;
    for (const auto& [node, verdict] : translator_.verdicts()) {
      module_.checked.push_back(node);
      verdicts.push_back(Reshape(verdict, {1}));
    }
    if (verdicts.empty()) return {};
    const Value each = Concat(verdicts, 0);
    const Value passed = All(each);
    module_.verdicts = ResultFor(each);
    module_.passed = ResultFor(passed);
    return passed;
  }

  bool IsComputed(Value value) const {
    return !value.is_constant() && !given_.contains(value.id());
  }

  int ResultFor(Value value) {
    const auto [entry, is_new] =
        result_of_.try_emplace(value.id(), results_.size());
    if (is_new) results_.push_back(value);
    return entry->second;
  }

  std::optional<Source> SourceOf(const Symbol& symbol) {
    if (const auto* opaque = std::get_if<Opaque>(&symbol))
      return opaque->source;
    if (const auto* handle = std::get_if<Handle>(&symbol))
      return Source{Source::Kind::kInput, handle->variable};
    const auto* value = std::get_if<Value>(&symbol);
    if (value == nullptr) return std::nullopt;
    if (IsComputed(*value))
      return Source{Source::Kind::kResult, ResultFor(*value)};
    return value->is_constant()
               ? Source{.constant = value->definition().constant}
               : given_[value->id()];
  }

  Translator& translator_;
  Module& module_;
  Refusals& refusals_;
  absl::flat_hash_map<int, Source> given_;  // By the value's id.
  absl::flat_hash_map<int, Value> before_;  // By variable.
  std::vector<Value> results_;
  absl::flat_hash_map<int, int> result_of_;  // By the value's id.
  absl::flat_hash_map<int, int> aliases_;    // Likewise.
  std::set<int> taken_results_;
};

// A saved module is a group of its own, with the node's inputs and outputs.
absl::StatusOr<Translation> TranslateSaved(
    const Graph& body, const Node& call, const std::vector<GroupInput>& inputs,
    const TranslateOptions& options) {
  Module module;
  std::vector<TensorType> types;
  for (const Output& input : call.inputs) {
    const int index = static_cast<int>(input.node->attrs.Int("index"));
    const Tensor constant = input.node->role == NodeRole::kConst
                                ? input.node->attrs.TensorValue("value")
                            : inputs[index].is_constant ? inputs[index].elements
                                                        : Tensor();
    types.push_back(constant.has_value() ? TensorType::Of(constant)
                                         : inputs[index].type);
    module.parameters.push_back(constant.has_value()
                                    ? Source{.constant = constant}
                                    : Source{Source::Kind::kInput, index});
  }
  absl::StatusOr<SpecializedModule> saved =
      SpecializeSavedModule(call.attrs, types, options.platform);
  if (!saved.ok()) return Annotate(saved.status(), call.Describe());
  if (!std::ranges::equal(saved->results, call.output_types, {},
                          &TensorType::dtype, &PortType::dtype))
    return InvalidArgument("the module of ", call.Describe(),
                           " does not give the types that Tout lists");
  module.text = std::move(saved->text);
  module.results = std::move(saved->results);
  for (const auto& node : body.nodes()) {
    if (node->role != NodeRole::kRetval) continue;
    const auto index = static_cast<size_t>(node->attrs.Int("index"));
    module.outputs.resize(std::max(module.outputs.size(), index + 1));
    module.outputs[index] = {Source::Kind::kResult, node->inputs[0].index};
  }
  return Translation{std::move(module)};
}

}  // namespace

absl::StatusOr<Translation> Translate(const Graph& body,
                                      const std::vector<GroupInput>& inputs,
                                      const TranslateOptions& options) {
  for (const auto& node : body.nodes()) {
    if (node->traits().runs_module)
      return TranslateSaved(body, *node, inputs, options);
  }
  Translator translator(inputs, options);
  Translation translation;
  TROUPE_ASSIGN_OR_RETURN(
      const Symbols outputs,
      translator.TranslateGroup(body, translation.refusals));
  translation.deciding_inputs.assign(translator.deciding_inputs().begin(),
                                     translator.deciding_inputs().end());
  if (!translation.refusals.empty()) return translation;
  Assembler assembler(translator, translation);
  assembler.AddOutputs(body, outputs);
  assembler.AddUpdates();
  if (translation.refusals.empty()) assembler.Print();
  TROUPE_RETURN_IF_ERROR(translator.builder().status());
  return translation;
}

}  // namespace troupe::hlo
