// How element-wise ops, reductions and products are divided, and which ops a
// sum over the replicas can wait for.
#include <algorithm>
#include <string>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "partition/distribute/shard/division_rules.h"

namespace troupe {
namespace {

// The old Select takes a scalar, or a vector that picks whole rows.
bool DivideSelect(DivisionContext& context) {
  if (context.Rank(0) < 0) return false;
  if (context.axis() < context.Rank(0)) context.TakeRows(0, context.axis());
  context.TakeRows(1, context.axis());
  context.TakeRows(2, context.axis());
  context.GiveRows(0, context.axis());
  return true;
}

bool DivideSumOfAll(DivisionContext& context) {
  context.TakeRows(0, context.axis());
  context.Give(0, Sharding::Partial());
  return true;
}

// A product's axes, each named by a number as Einsum names them by letters.
// Those that are broadcast count down from -1, the last of them.
using Labels = std::vector<int>;

bool DivideProduct(DivisionContext& context, const std::vector<Labels>& inputs,
                   const Labels& output) {
  const int label = inputs[context.leader()][context.axis()];
  for (int input = 0; input < std::ssize(inputs); ++input) {
    const Labels& labels = inputs[input];
    if (std::ranges::count(labels, label) > 1) return false;
    if (const auto found = std::ranges::find(labels, label);
        found != labels.end())
      context.TakeRows(input, static_cast<int>(found - labels.begin()));
  }
  const auto found = std::ranges::find(output, label);
  if (found == output.end()) {
    context.Give(0, Sharding::Partial());
  } else {
    context.GiveRows(0, static_cast<int>(found - output.begin()));
  }
  return std::ranges::count(output, label) < 2;
}

std::optional<Labels> LabelsOf(absl::string_view term, int rank) {
  const size_t ellipsis = term.find("...");
  if (ellipsis == absl::string_view::npos) {
    if (std::ssize(term) != rank) return std::nullopt;
    return Labels(term.begin(), term.end());
  }
  const int broadcast = rank - static_cast<int>(term.size() - 3);
  if (broadcast < 0) return std::nullopt;
  Labels labels(term.begin(), term.begin() + ellipsis);
  for (int label = -broadcast; label < 0; ++label) labels.push_back(label);
  labels.insert(labels.end(), term.begin() + ellipsis + 3, term.end());
  return labels;
}

bool DivideEquation(DivisionContext& context, const std::string& equation) {
  const std::vector<std::string> terms =
      absl::StrSplit(absl::StrReplaceAll(equation, {{"->", ","}}), ',');
  if (std::ssize(terms) != context.num_inputs() + 1) return false;
  std::vector<Labels> inputs;
  for (int input = 0; input < context.num_inputs(); ++input) {
    const std::optional<Labels> labels =
        LabelsOf(terms[input], context.Rank(input));
    if (!labels) return false;
    inputs.push_back(*labels);
  }
  const std::optional<Labels> output =
      LabelsOf(terms.back(), context.OutputShape().rank());
  return output && DivideProduct(context, inputs, *output);
}

bool DivideEinsum(DivisionContext& context) {
  return DivideEquation(context, context.attrs().String("equation"));
}

bool DivideMatMul(DivisionContext& context) {
  const Attributes& attrs = context.attrs();
  return DivideEquation(
      context,
      absl::StrCat(
          attrs.Bool("transpose_a") || attrs.Bool("adj_x") ? "...ki" : "...ik",
          ",",
          attrs.Bool("transpose_b") || attrs.Bool("adj_y") ? "...jk" : "...kj",
          "->...ij"));
}

// Inputs 0 and 1 are values and their places, in either order, and the values
// of equal places are added. A place has `kPlaceRank` axes.
template <int kPlaces, int kPlaceRank>
bool DivideScatteredSum(DivisionContext& context) {
  if (context.leader() > 1 ||
      context.axis() >= context.Rank(kPlaces) - kPlaceRank)
    return false;
  context.TakeRows(0, context.axis());
  context.TakeRows(1, context.axis());
  context.Give(0, Sharding::Partial());
  return context.node().output_types[0].dtype != DType::kBool;
}

// It is linear in its inputs taken together, but for so many at each end.
template <int kFirst, int kLast = 0>
bool SumTerms(DivisionContext& context) {
  for (int input = kFirst; input < context.num_inputs() - kLast; ++input)
    context.Take(input, Sharding::Partial());
  return true;
}

// It is linear in each of the inputs from `kFirst` to `kLast`, while the others
// stay as they are.
template <int kFirst, int kLast>
bool MapTerms(DivisionContext& context) {
  for (int input = kFirst; input <= kLast; ++input) {
    if (!context.Input(input).held.is_partial()) continue;
    context.Take(input, Sharding::Partial());
    return true;
  }
  return false;
}

bool MapFloatTerms(DivisionContext& context) {
  return IsFloating(context.node().input_types[0].dtype) &&
         IsFloating(context.node().output_types[0].dtype) &&
         MapTerms<0, 0>(context);
}

}  // namespace

bool DivideElementwise(DivisionContext& context) {
  int rank = 0;
  for (int input = 0; input < context.num_inputs(); ++input) {
    if (context.Rank(input) < 0) return false;
    rank = std::max(rank, context.Rank(input));
  }
  const int from_end = context.Rank(context.leader()) - context.axis();
  for (int input = 0; input < context.num_inputs(); ++input)
    context.TakeRows(input, context.Rank(input) - from_end);
  context.GiveRows(0, rank - from_end);
  return true;
}

bool DivideReduction(DivisionContext& context) {
  const std::optional<Shape> axes = context.Axes(1, context.Rank(0));
  if (context.leader() != 0 || !axes) return false;
  context.TakeRows(0, context.axis());
  if (std::ranges::count(*axes, context.axis()) == 0) {
    int to = context.axis();
    for (int axis = 0; axis < context.axis(); ++axis)
      to -= !context.attrs().Bool("keep_dims") &&
            std::ranges::count(*axes, axis) > 0;
    context.GiveRows(0, to);
    return true;
  }
  const Arithmetic reduction = context.node().traits().reduces;
  if (reduction == Arithmetic::kOther) return false;
  const bool is_mean = reduction == Arithmetic::kMean;
  context.division().combiner = is_mean ? Arithmetic::kAdd : reduction;
  context.Give(0, Sharding::Partial());
  if (!is_mean) return true;
  context.division().outputs[0].made = Sharding::Own();
  return IsFloating(context.node().output_types[0].dtype);
}

void AddMathDivisions(DivisionRuleBook& rules) {
  rules.any_axis.Add("Select", DivideSelect);
  rules.any_axis.Add("L2Loss", DivideSumOfAll);
  rules.any_axis.Add("Einsum", DivideEinsum);
  rules.any_axis.Add("BatchMatMul BatchMatMulV2 BatchMatMulV3 MatMul",
                     DivideMatMul);
  rules.any_axis.Add("Snapshot _AllReduce _FirstTerm _Weigh", LeaveRows);
  rules.rows.Add("UnsortedSegmentSum", DivideScatteredSum<1, 0>);
  rules.rows.Add("ScatterNd", DivideScatteredSum<0, 1>);

  rules.linear.Add("Add AddN AddV2 Pack Sub", SumTerms<0>);
  rules.linear.Add("ConcatV2", SumTerms<0, 1>);
  rules.linear.Add("Select SelectV2", SumTerms<1>);
  rules.linear.Add("MatMul Mul", MapTerms<0, 1>);
  rules.linear.Add(
      "ExpandDims Neg Pad Reshape Slice Squeeze StridedSlice "
      "Sum Transpose ZerosLike",
      MapTerms<0, 0>);
  rules.linear.Add("ReciprocalGrad RsqrtGrad SqrtGrad", MapTerms<1, 1>);
  rules.linear.Add("StridedSliceGrad", MapTerms<4, 4>);
  rules.linear.Add("Cast DivNoNan RealDiv", MapFloatTerms);
}

}  // namespace troupe
