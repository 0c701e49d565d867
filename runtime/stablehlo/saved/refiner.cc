#include "runtime/stablehlo/saved/refiner.h"

#include <algorithm>
#include <utility>

#include "runtime/stablehlo/saved/dynamic_ops.h"
#include "runtime/stablehlo/saved/fold.h"
#include "runtime/stablehlo/saved/op_specs.h"
#include "runtime/stablehlo/saved/result_types.h"

namespace troupe::saved {
namespace {

// Calls can multiply a module's size without bound. This allows about a million
// ops, which is more than XLA could compile.
constexpr size_t kMostSteps = size_t{1} << 22;

// An op costs a step, and more for each of its operands and results.
size_t StepsFor(const Values& values) {
  size_t steps = 0;
  for (const Value& value : values) steps += 1 + value.dims().size() / 8;
  return steps;
}

std::vector<Type> TypesOf(const Values& values) {
  std::vector<Type> types;
  for (const Value& value : values) types.push_back(value.type);
  return types;
}

// These only say how a value is divided among devices, or carry it to and from
// the ops that do.
bool IsShardingHint(const Op& op) {
  if (op.dialect == "builtin") return op.name == "unrealized_conversion_cast";
  return op.dialect == "sdy" &&
         (op.name == "sharding_constraint" || op.name == "reshard");
}

void NoteOffset(const Instruction& add, Value& sum) {
  for (size_t i = 0; i < 2 && add.operands.size() == 2; ++i) {
    if (const std::optional<Ints>& known = add.operands[i].known) {
      sum.base = add.operands[1 - i].id;
      sum.offset = *known;
    }
  }
}

}  // namespace

absl::StatusOr<Values> Refiner::Inline(const Region& region, Values args) {
  if (std::ranges::count(entered_, &region) > 0)
    return Malformed("a function calls itself");
  if (entered_.size() >= kMostNesting) {
    return ResourceExhausted("the saved module nests calls and regions more ",
                             "than ", kMostNesting, " deep");
  }
  entered_.push_back(&region);
  absl::StatusOr<Values> results = RefineOps(region, std::move(args));
  entered_.pop_back();
  return results;
}

absl::StatusOr<Values> Refiner::RefineOps(const Region& region, Values args) {
  TROUPE_RETURN_IF_ERROR(Bind(region.args, std::move(args)));
  for (const Op& op : region.ops) {
    Values operands;
    for (const int operand : op.operands) operands.push_back(values_[operand]);
    TROUPE_RETURN_IF_ERROR(Spend(1 + StepsFor(operands) + op.regions.size()));
    if (op.name == "return_v1") return operands;
    TROUPE_ASSIGN_OR_RETURN(Values results, RefineOp(op, std::move(operands)));
    TROUPE_RETURN_IF_ERROR(Bind(op.results, std::move(results)));
  }
  return Malformed("a region does not return");
}

absl::StatusOr<Values> Refiner::RefineOp(const Op& op, Values operands) {
  if (IsShardingHint(op)) return operands;
  if (FindOpSpec(op) == nullptr) return UnsupportedOp(op);
  Instruction instruction{op.name, std::move(operands), op.attrs};
  for (const Definition& result : op.results)
    instruction.results.push_back(*result.type);
  for (const Region& region : op.regions)
    instruction.regions.push_back(&region);

  const absl::string_view name = Unversioned(op.name);
  if (name == "call" || name == "composite") {
    if (!op.regions.empty()) return UnsupportedOp(op);
    TROUPE_ASSIGN_OR_RETURN(
        const Region* function,
        FindFunction(
            FindAttr(op.attrs, name == "call" ? "callee" : "decomposition")));
    return Inline(*function, std::move(instruction.operands));
  }
  if (name == "constant") {
    const AttrPtr& value = op.attrs[0].value;
    if (value->kind == Attr::kTensor) return Values{writer_.Constant(value)};
    if (value->kind != Attr::kUnsupported)
      return Malformed("a constant is not a tensor");
  }
  if (name == "case" || name == "if")
    return RefineBranches(std::move(instruction));
  if (name == "while") return RefineLoop(instruction);
  if (name == "custom_call") {
    return RefineCustomCall(std::move(instruction),
                            op.extras ? *op.extras : Attr());
  }
  if (name == "func") return Malformed("a function is within another");
  TROUPE_RETURN_IF_ERROR(MakeStatic(instruction, writer_));
  return RefinePlain(instruction);
}

absl::StatusOr<Values> Refiner::RefineBranches(Instruction branch) {
  const int64_t count = std::ssize(branch.regions);
  if (branch.operands.size() != 1 || !branch.operands[0].dims().empty() ||
      count == 0)
    return Malformed("a branch lacks its selector or its sides");
  if (const std::optional<Ints>& known = branch.operands[0].known) {
    int64_t taken = known->front();
    if (branch.name == "if_v1") taken = taken != 0 ? 0 : 1;
    if (taken < 0 || taken >= count) taken = count - 1;
    return Inline(*branch.regions[taken], {});
  }
  std::vector<std::string> sides;
  std::vector<Type> types;
  for (const Region* region : branch.regions) {
    writer_.OpenRegion({});
    TROUPE_ASSIGN_OR_RETURN(const Values results, Inline(*region, {}));
    if (!sides.empty() && TypesOf(results) != types) {
      return InvalidArgument(
          "with arguments of these shapes, the sides of a branch in the module "
          "give results of different types");
    }
    types = TypesOf(results);
    sides.push_back(writer_.CloseRegion(results));
  }
  return writer_.Write(branch.name, branch.operands, {}, types, sides);
}

absl::StatusOr<Values> Refiner::RefineLoop(const Instruction& loop) {
  const size_t count = loop.operands.size();
  if (loop.regions.size() != 2 || loop.regions[1]->args.size() != count ||
      loop.regions[1]->ops.empty() ||
      loop.regions[1]->ops.back().operands.size() != count)
    return Malformed("a loop's body does not fit its operands");
  const Region& body = *loop.regions[1];
  // A known value that the body hands on unchanged stays known.
  const auto keep_known = [&](Values values) {
    for (size_t i = 0; i < count; ++i) {
      if (loop.operands[i].known &&
          body.ops.back().operands[i] == body.args[i].value)
        values[i] = loop.operands[i];
    }
    return values;
  };
  const std::vector<Type> types = TypesOf(loop.operands);
  std::vector<std::string> regions;
  for (const Region* region : loop.regions) {
    TROUPE_ASSIGN_OR_RETURN(
        const Values results,
        Inline(*region, keep_known(writer_.OpenRegion(types))));
    if (region == &body && TypesOf(results) != types) {
      return InvalidArgument(
          "with arguments of these shapes, a loop in the module changes the "
          "types of its values");
    }
    regions.push_back(writer_.CloseRegion(results));
  }
  return keep_known(
      writer_.Write(loop.name, loop.operands, {}, types, regions));
}

absl::StatusOr<Values> Refiner::RefinePlain(const Instruction& instruction) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Type> types,
                          ResultTypes(instruction));
  if (types.size() == 1) {
    if (std::optional<Ints> known = Fold(instruction, types[0])) {
      TROUPE_RETURN_IF_ERROR(Spend(known->size()));
      return Values{Value::Known(types[0], *std::move(known))};
    }
  }
  std::vector<std::string> regions;
  for (const Region* region : instruction.regions) {
    TROUPE_ASSIGN_OR_RETURN(regions.emplace_back(),
                            RefineScalarRegion(*region));
  }
  Values results = writer_.Write(instruction.name, instruction.operands,
                                 instruction.attrs, types, regions);
  if (instruction.name == "add_v1" && results.size() == 1)
    NoteOffset(instruction, results[0]);
  return results;
}

// The regions of reductions, scatters and sorts work on single elements.
absl::StatusOr<std::string> Refiner::RefineScalarRegion(const Region& region) {
  std::vector<Type> types;
  for (const Definition& arg : region.args) {
    TROUPE_RETURN_IF_ERROR(CheckSupported(*arg.type));
    if (!arg.type->shape.IsFullyKnown())
      return Malformed("a region on elements takes ", arg.type->ToString());
    types.push_back(*arg.type);
  }
  TROUPE_ASSIGN_OR_RETURN(const Values results,
                          Inline(region, writer_.OpenRegion(types)));
  return writer_.CloseRegion(results);
}

absl::StatusOr<const Region*> Refiner::FindFunction(const AttrPtr& name) {
  TROUPE_RETURN_IF_ERROR(Spend(name->bytes.size() / 256));  // It is hashed.
  const auto found = module_.functions.find(name->bytes);
  if (found == module_.functions.end())
    return Malformed("it lacks the function ", Printable(name->bytes));
  return &found->second;
}

absl::Status Refiner::Bind(absl::Span<const Definition> definitions,
                           Values values) {
  if (values.size() != definitions.size()) {
    return Malformed(values.size(), " values are given for ",
                     definitions.size());
  }
  TROUPE_RETURN_IF_ERROR(Spend(StepsFor(values)));
  for (size_t i = 0; i < values.size(); ++i) {
    // What a sharding hint gives is declared in MLIR's own types.
    const Type& declared = *definitions[i].type;
    if (declared.kind != Type::kUnsupported &&
        !Fits(values[i].type, declared)) {
      return InvalidArgument(
          "with arguments of these shapes, the module gives ",
          values[i].type.ToString(), " for ", declared.ToString());
    }
    values_[definitions[i].value] = std::move(values[i]);
  }
  return absl::OkStatus();
}

absl::Status Refiner::Spend(size_t steps) {
  steps_ += steps;
  if (steps_ > kMostSteps) {
    return ResourceExhausted(
        "the saved module has too many ops once its calls are inlined");
  }
  return writer_.status();
}

}  // namespace troupe::saved
