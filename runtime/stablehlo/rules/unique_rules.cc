// Unique, and what may follow it in a module.
//
// Optimizers sum the gradients of an embedding's repeated rows with it. Only a
// run knows how many rows are left, and a module for each count would cost more
// than all the steps. So the results are padded to the length of the input, and
// the few ops that such an update consists of carry the padding along.
#include <algorithm>

#include "runtime/stablehlo/rule.h"

namespace troupe::hlo {
namespace {

// For each element of a vector, how many true ones there are up to it, less
// one.
Value RanksOf(Value flags) {
  return ReduceWindows(Arithmetic::kAdd, Convert(flags, DType::kInt32),
                       {{flags.size()}, {1}, {flags.size() - 1}, {0}}) -
         1;
}

Value AsColumn(Value vector) { return Reshape(vector, {vector.size(), 1}); }

// For each element, the place of the first that equals it.
Value FirstPlaces(Value x, Value places) {
  Builder& builder = x.builder();
  Block is_less;
  for (const DType dtype : {x.dtype(), x.dtype(), DType::kInt32, DType::kInt32})
    is_less.arguments.push_back(builder.Argument({dtype}));
  {
    const Builder::Scope scope(builder, is_less);
    builder.Return({is_less.arguments[0] < is_less.arguments[1]});
  }
  const std::vector<Value> sorted =
      builder.EmitMany("stablehlo.sort", {x, places}, {x.type(), places.type()},
                       "dimension = 0 : i64", {is_less});
  const Value before =
      Pad(SliceAlong(sorted[0], 0, 0, x.size() - 1), Number(x, 0), {1}, {0});
  const Value runs =
      AsColumn(RanksOf(IsZero(places) | Unequal(sorted[0], before)));
  const Value firsts =
      Scatter(Arithmetic::kMinimum,
              BroadcastTo(builder.Integer(DType::kInt32, x.size()), x.shape()),
              runs, sorted[1]);
  return Scatter(Arithmetic::kAdd, Zeros(builder, places.type()),
                 AsColumn(sorted[1]), Gather(firsts, runs, {0}, {}));
}

// The padding repeats the first element, so it is an index wherever that is.
absl::Status Unique(OpContext& op) {
  const Value x = op.In(0);
  TROUPE_REQUIRE(x.rank() == 1 && x.size() > 0 && x.size() < int64_t{1} << 31 &&
                 IsInteger(x.dtype()));
  const Value places = Iota(op.builder(), {DType::kInt32, x.shape()}, 0);
  const Value firsts = FirstPlaces(x, places);
  const Value is_first = Equal(firsts, places);
  const Value ranks = RanksOf(is_first);
  const Value count = Sum(Convert(is_first, DType::kInt32), {0});
  const Value values =
      Scatter(Arithmetic::kAdd, Zeros(op.builder(), x.type()),
              AsColumn(Select(is_first, ranks, Number(ranks, -1))), x);
  return op.Give(
      {Padded{Select(places < count, values, SliceAlong(x, 0, 0, 1)), count,
              &op.translator().current()},
       Convert(Gather(ranks, AsColumn(firsts), {0}, {}), op.output_type(1))});
}

// What an op's outputs are, given which of its inputs are padded.
enum class Outputs : uint8_t { kUnknown, kWhole, kRows, kCount };

class PaddedInputs {
 public:
  explicit PaddedInputs(const OpContext& op) : op_(op) {}

  bool HasRows(int input) const {
    return op_.As<Padded>(input) != nullptr && !op_.As<Padded>(input)->is_count;
  }
  bool IsCount(int input) const {
    return op_.As<Padded>(input) != nullptr && op_.As<Padded>(input)->is_count;
  }
  // Whether no other input is padded.
  bool AreOnly(std::initializer_list<int> inputs) const {
    for (int input = 0; input < op_.num_inputs(); ++input) {
      if (op_.As<Padded>(input) != nullptr &&
          std::ranges::count(inputs, input) == 0)
        return false;
    }
    return true;
  }
  int RankOf(int input) const {
    const auto* padded = op_.As<Padded>(input);
    return padded != nullptr ? padded->value.rank() : op_.In(input).rank();
  }

  const OpContext& op() const { return op_; }

 private:
  const OpContext& op_;
};

Outputs ElementByElement(const PaddedInputs& inputs) {
  int rank = 0;
  for (int i = 0; i < inputs.op().num_inputs(); ++i)
    rank = std::max(rank, inputs.RankOf(i));
  for (int i = 0; i < inputs.op().num_inputs(); ++i) {
    if (inputs.IsCount(i) || inputs.HasRows(i) != (inputs.RankOf(i) == rank))
      return Outputs::kUnknown;
  }
  return Outputs::kRows;
}

Outputs CountOfRows(const PaddedInputs& inputs) {
  return inputs.HasRows(0) && inputs.RankOf(0) == 1 ? Outputs::kCount
                                                    : Outputs::kUnknown;
}

Outputs SameCount(const PaddedInputs& inputs) {
  return inputs.IsCount(0) && inputs.AreOnly({0}) ? Outputs::kCount
                                                  : Outputs::kUnknown;
}

Outputs GatheredRows(const PaddedInputs& inputs) {
  const OpContext& op = inputs.op();
  const bool along_rows = op.attrs().Int("batch_dims") == 0 &&
                          (op.num_inputs() < 3 || op.In(2).AsInt() == 0);
  return along_rows && inputs.HasRows(1) && inputs.AreOnly({1})
             ? Outputs::kRows
             : Outputs::kUnknown;
}

// Its rule skips the padding of `indices`, and so that of `rows`.
Outputs ByIndices(const PaddedInputs& inputs, int indices, int rows) {
  return inputs.HasRows(indices) && inputs.RankOf(indices) == 1 &&
                 (inputs.HasRows(rows) || inputs.RankOf(rows) == 0) &&
                 inputs.AreOnly({indices, rows})
             ? Outputs::kWhole
             : Outputs::kUnknown;
}

Outputs SegmentSums(const PaddedInputs& inputs) {
  if (!inputs.IsCount(2) || !inputs.AreOnly({2}))
    return ByIndices(inputs, 1, 0);
  const OpContext& op = inputs.op();
  op.Check(op.Indices(1) < Convert(op.As<Padded>(2)->count, DType::kInt64));
  return Outputs::kRows;
}

Outputs OutputsOf(const OpContext& op) {
  using PaddingRule = Outputs (*)(const PaddedInputs&);
  static const auto* const kRules = new RulesByOp<PaddingRule>{
      {"Shape Size", CountOfRows},
      {"StridedSlice", SameCount},
      {"Gather GatherV2 ResourceGather", GatheredRows},
      {"UnsortedSegmentSum", SegmentSums},
      {"ResourceScatterAdd ResourceScatterMul ResourceScatterSub "
       "ResourceScatterUpdate ScatterAdd ScatterMul ScatterSub ScatterUpdate",
       [](const PaddedInputs& inputs) { return ByIndices(inputs, 1, 2); }}};
  const PaddedInputs inputs(op);
  const Node& node = op.node();
  if (const PaddingRule rule = kRules->Find(node.op)) return rule(inputs);
  if (node.traits().is_elementwise() && !node.schema->is_stateful)
    return ElementByElement(inputs);
  if (node.traits().writes == Writes::kGradient && node.InputNamed("indices"))
    return ByIndices(inputs, *node.InputNamed("indices"),
                     *node.InputNamed("grad"));
  return Outputs::kUnknown;
}

}  // namespace

absl::Status TranslateWithPadding(OpContext& op, const Rule& rule) {
  const Outputs kind = OutputsOf(op);
  TROUPE_REQUIRE(kind != Outputs::kUnknown);
  Symbols inputs = op.symbols();
  Padded like = *FindPadded(inputs);
  for (Symbol& input : inputs) {
    const auto* padded = std::get_if<Padded>(&input);
    if (padded == nullptr) continue;
    TROUPE_REQUIRE(padded->count == like.count);
    input = Value(padded->value);
  }
  OpContext inner(op.translator(), op.node(), inputs, rule.widens);
  if (kind == Outputs::kWhole) inner.SkipRowsFrom(like.count);
  // A count is a constant, which a rule need not leave one.
  if (kind == Outputs::kCount && like.is_count) {
    std::vector<Tensor> elements(inputs.size());
    for (int i = 0; i < op.num_inputs(); ++i) {
      TROUPE_ASSIGN_OR_RETURN(elements[i], inner.Elements(i));
    }
    TROUPE_RETURN_IF_ERROR(inner.GiveEvaluated(std::move(elements)));
  } else {
    TROUPE_RETURN_IF_ERROR(rule.translate(inner));
  }
  TROUPE_ASSIGN_OR_RETURN(Symbols outputs, inner.TakeOutputs());
  if (kind == Outputs::kWhole) return op.Give(std::move(outputs));
  like.value = std::get<Value>(outputs[0]);
  like.is_count = kind == Outputs::kCount;
  TROUPE_REQUIRE(!like.is_count || like.value.size() == 1);
  return op.Give({like});
}

void AddUniqueRules(Rules& rules) { rules.Add("Unique", {Unique}); }

}  // namespace troupe::hlo
