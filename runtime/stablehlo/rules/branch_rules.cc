// If and Case.
#include <algorithm>

#include "runtime/stablehlo/rule.h"
#include "runtime/stablehlo/rules/truth.h"

namespace troupe::hlo {
namespace {

struct Branch {
  Block block;
  Symbols results;  // The node's outputs, and then the translator's state.
};

// Gives the results of every branch one form: the first branch takes on that of
// all, and then the others take on its.
absl::Status Align(Builder& builder, std::vector<Branch>& branches,
                   int first_inner) {
  const auto generalize = [&](Branch& branch, const Branch& other) {
    const Builder::Scope scope(builder, branch.block);
    absl::Status status;
    for (size_t i = 0; i < branch.results.size(); ++i)
      status.Update(Generalize(branch.results[i], other.results[i], first_inner)
                        .status());
    return status;
  };
  for (const Branch& other : branches)
    TROUPE_RETURN_IF_ERROR(generalize(branches[0], other));
  for (Branch& branch : branches)
    TROUPE_RETURN_IF_ERROR(generalize(branch, branches[0]));
  return builder.status();
}

absl::Status Choose(OpContext& op, Value index,
                    const std::vector<FunctionRef>& functions) {
  Translator& translator = op.translator();
  const Symbols args(op.symbols().begin() + 1, op.symbols().end());
  TROUPE_REQUIRE(index.rank() == 0 && !functions.empty());
  // Here and in XLA, an index out of range takes the last branch.
  if (const std::optional<int64_t> known = index.AsInt()) {
    const size_t chosen =
        std::min(static_cast<size_t>(*known), functions.size() - 1);
    TROUPE_ASSIGN_OR_RETURN(Symbols results,
                            translator.Call(functions[chosen], args));
    return op.Give(std::move(results));
  }
  const Symbols before = translator.State();
  const int first_inner = op.builder().next_id();
  std::vector<Branch> branches(functions.size());
  for (size_t i = 0; i < branches.size(); ++i) {
    const Translator::Region region(translator, branches[i].block);
    Symbols& results = branches[i].results;
    TROUPE_ASSIGN_OR_RETURN(results, translator.Call(functions[i], args));
    TROUPE_REQUIRE(std::ssize(results) == op.num_outputs());
    const Symbols after = translator.State();
    results.insert(results.end(), after.begin(), after.end());
    translator.SetState(before);
  }
  TROUPE_RETURN_IF_ERROR(Align(op.builder(), branches, first_inner));

  // Only what differs between the branches is a result of XLA's op.
  Symbols joined = branches[0].results;
  std::vector<Value*> chosen;
  std::vector<TensorType> types;
  std::vector<std::vector<Value>> returned(branches.size());
  for (size_t i = 0; i < joined.size(); ++i) {
    const std::vector<Value*> parts = PartsOf(joined[i]);
    for (size_t part = 0; part < parts.size(); ++part) {
      const auto of = [&](Branch& branch) {
        return *PartsOf(branch.results[i])[part];
      };
      const Value first = *parts[part];
      if ((first.is_constant() || first.id() < first_inner) &&
          std::ranges::count(branches, first, of) == std::ssize(branches))
        continue;
      chosen.push_back(parts[part]);
      types.push_back(parts[part]->type());
      for (size_t b = 0; b < branches.size(); ++b)
        returned[b].push_back(of(branches[b]));
    }
  }
  std::vector<Block> regions;
  for (size_t b = 0; b < branches.size(); ++b) {
    const Builder::Scope scope(op.builder(), branches[b].block);
    op.builder().Return(returned[b]);
    regions.push_back(branches[b].block);
  }
  if (!chosen.empty()) {
    const std::vector<Value> results =
        op.builder().EmitMany("stablehlo.case", {index}, types, "", regions);
    for (size_t i = 0; i < chosen.size(); ++i) *chosen[i] = results[i];
  }
  translator.SetState(absl::MakeSpan(joined).subspan(op.num_outputs()));
  joined.resize(op.num_outputs());
  return op.Give(std::move(joined));
}

absl::Status If(OpContext& op) {
  return Choose(op, Convert(TruthOf(op.In(0)), DType::kInt32),
                {op.attrs().Find("else_branch")->functions[0],
                 op.attrs().Find("then_branch")->functions[0]});
}

absl::Status Case(OpContext& op) {
  return Choose(op, op.In(0), op.attrs().Find("branches")->functions);
}

}  // namespace

void AddBranchRules(Rules& rules) {
  rules.Add("If StatelessIf", {.translate = If, .takes_any_type = true});
  rules.Add("Case StatelessCase", {.translate = Case, .takes_any_type = true});
  rules.Add("ToBool",
            {[](OpContext& op) { return op.Give(TruthOf(op.In(0))); }});
}

}  // namespace troupe::hlo
