// If and Case.
#include <algorithm>

#include "runtime/stablehlo/rule.h"
#include "runtime/stablehlo/rules/truth.h"

namespace troupe::hlo {
namespace {

struct Branch {
  const FunctionRef* function;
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

// The outputs of a function that every run takes.
absl::Status Inline(OpContext& op, const FunctionRef& function) {
  TROUPE_ASSIGN_OR_RETURN(
      Symbols results, op.translator().Call(function, {op.symbols().begin() + 1,
                                                       op.symbols().end()}));
  return op.Give(std::move(results));
}

absl::StatusOr<Branch> TranslateBranch(const OpContext& op,
                                       const FunctionRef& function) {
  Translator& translator = op.translator();
  const Symbols before = translator.State();
  Branch branch = {&function};
  const Translator::Region region(translator, branch.block);
  absl::StatusOr<Symbols> results =
      translator.Call(function, {op.symbols().begin() + 1, op.symbols().end()});
  const Symbols after = translator.State();
  translator.SetState(before);
  TROUPE_ASSIGN_OR_RETURN(branch.results, std::move(results));
  TROUPE_REQUIRE(std::ssize(branch.results) == op.num_outputs());
  branch.results.insert(branch.results.end(), after.begin(), after.end());
  return branch;
}

absl::Status Join(OpContext& op, Value index, std::vector<Branch>& branches,
                  int first_inner) {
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
  op.translator().SetState(absl::MakeSpan(joined).subspan(op.num_outputs()));
  joined.resize(op.num_outputs());
  return op.Give(std::move(joined));
}

// A run that takes a branch with no translation goes to the host. Such a branch
// is often one that words an error, or handles a rare case.
absl::Status Choose(OpContext& op, Value index,
                    const std::vector<FunctionRef>& functions) {
  TROUPE_REQUIRE(index.rank() == 0 && !functions.empty());
  TROUPE_RETURN_IF_ERROR(op.builder().status());
  // An index out of range takes the last branch.
  const size_t last = functions.size() - 1;
  if (const std::optional<int64_t> known = index.AsInt())
    return Inline(op, functions[std::min(static_cast<size_t>(*known), last)]);
  const auto number = [&](size_t branch) {
    return Number(index, static_cast<double>(branch));
  };
  const Value taken =
      Select((index >= 0) & (index < number(last)), index, number(last));
  Value among_translated = taken;
  const int first_inner = op.builder().next_id();
  std::vector<Branch> branches;
  absl::Status refusal;
  for (size_t i = 0; i <= last; ++i) {
    absl::StatusOr<Branch> branch = TranslateBranch(op, functions[i]);
    refusal.Update(branch.status());
    if (branch.ok()) branches.push_back(*std::move(branch));
  }
  if (branches.empty()) return refusal;
  Value is_translated = op.builder().Integer(DType::kBool, 1);
  for (size_t i = 0; i <= last; ++i) {
    if (std::ranges::count(branches, &functions[i], &Branch::function) > 0)
      continue;
    is_translated = is_translated & Unequal(taken, number(i));
    among_translated =
        among_translated - Convert(taken > number(i), DType::kInt32);
  }
  TROUPE_RETURN_IF_ERROR(
      branches.size() == 1 ? Inline(op, *branches[0].function)
                           : Join(op, among_translated, branches, first_inner));
  op.Check(is_translated);
  return absl::OkStatus();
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
