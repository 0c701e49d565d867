// How the ops that rearrange, cut and make tensors are divided.
#include <algorithm>

#include "partition/distribute/shard/division_rules.h"
#include "runtime/graph/shapes/shape_rules.h"

namespace troupe {
namespace {

int CountedFromStart(int64_t axis, int rank) {
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

int AfterInserting(int axis, int inserted) {
  return axis < inserted ? axis : axis + 1;
}

// The elements before the batch's axis must stay before it. If they are spread
// differently among the axes, the new one has more or fewer groups.
bool DivideReshape(DivisionContext& context) {
  if (context.leader() != 0) return false;
  const int64_t before = MultiplyDims(
      NumElements(DimRange(context.ShapeOf(0).dims(), 0, context.axis())),
      context.groups());
  const Shape& dims = context.OutputShape().dims();
  for (int axis = 0; axis < std::ssize(dims) && before > 0; ++axis) {
    const int64_t outer = NumElements(DimRange(dims, 0, axis));
    if (outer <= 0 || before % outer != 0) return false;
    const int64_t groups = before / outer;
    if (dims[axis] % groups != 0 ||
        !context.probe().IsBatchSize(dims[axis] / groups))
      continue;
    if (groups > 1 && !context.probe().IsFixedSize(groups)) return false;
    context.TakeRows(0, context.axis());
    context.Take(1, Sharding::Sizes(axis));
    context.Give(0, Sharding::Rows(axis, groups));
    return true;
  }
  return false;
}

bool DivideExpandDims(DivisionContext& context) {
  const std::optional<int> added = context.Axis(1, context.Rank(0) + 1);
  return added && MoveRows(context, AfterInserting(context.axis(), *added));
}

bool DivideOneHot(DivisionContext& context) {
  const int added =
      CountedFromStart(context.attrs().Int("axis"), context.Rank(0) + 1);
  return MoveRows(context, AfterInserting(context.axis(), added));
}

// The axes are always listed, since a share of one row must keep its own.
bool DivideSqueeze(DivisionContext& context) {
  const PartialShape& shape = context.ShapeOf(0);
  std::vector<int64_t> dropped = context.attrs().Ints("squeeze_dims");
  if (dropped.empty() && shape.IsFullyKnown()) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape.dims()[axis] == 1) dropped.push_back(axis);
    }
  }
  if (dropped.empty()) return false;
  int to = context.axis();
  for (int axis = 0; axis < context.axis(); ++axis) {
    to -= std::ranges::any_of(dropped, [&](int64_t listed) {
      return CountedFromStart(listed, shape.rank()) == axis;
    });
  }
  context.division()
      .attrs.emplace(context.attrs())
      .Set("squeeze_dims", AttrValue::Ints(std::move(dropped)));
  return MoveRows(context, to);
}

bool DivideTranspose(DivisionContext& context) {
  const std::optional<Shape> order = context.Axes(1, context.Rank(0));
  return order && MoveRows(context, std::ranges::find(*order, context.axis()) -
                                        order->begin());
}

bool DividePack(DivisionContext& context) {
  for (int input = 0; input < context.num_inputs(); ++input)
    context.TakeRows(input, context.axis());
  const int added = CountedFromStart(context.attrs().Int("axis"),
                                     context.Rank(context.leader()) + 1);
  context.GiveRows(0, AfterInserting(context.axis(), added));
  return true;
}

bool DivideUnpack(DivisionContext& context) {
  const int removed =
      CountedFromStart(context.attrs().Int("axis"), context.Rank(0));
  return removed != context.axis() &&
         MoveRows(context, context.axis() - (removed < context.axis()));
}

// One input names the axes that the op works along. `kData` is the input that
// it works on, or -1 for all the others.
template <int kAxes, int kData>
bool DivideAlongOtherAxes(DivisionContext& context) {
  const int axes_input = kAxes < 0 ? context.num_inputs() + kAxes : kAxes;
  if (kData >= 0 && context.leader() != kData) return false;
  const std::optional<Shape> axes =
      context.Axes(axes_input, context.Rank(context.leader()));
  if (!axes || std::ranges::count(*axes, context.axis()) > 0) return false;
  for (int input = 0; input < context.num_inputs(); ++input) {
    if (kData < 0 ? input != axes_input : input == kData)
      context.TakeRows(input, context.axis());
  }
  for (int output = 0; output < context.num_outputs(); ++output)
    context.GiveRows(output, context.axis());
  return true;
}

// Whether an input has `value` at `index`.
bool HasElement(const DivisionContext& context, int input, int index,
                int64_t value) {
  const PartialElements& elements = context.Input(input).facts.elements;
  return index < std::ssize(elements) && elements[index] == value;
}

// As MoveRows, for an op whose other inputs say that it leaves the axis alone.
bool KeepRows(DivisionContext& context) {
  for (int input = 1; input < context.num_inputs(); ++input)
    context.division().must_check_rows |= context.Input(input).depends_on_batch;
  return LeaveRows(context);
}

bool DividePad(DivisionContext& context) {
  return HasElement(context, 1, 2 * context.axis(), 0) &&
         HasElement(context, 1, 2 * context.axis() + 1, 0) && KeepRows(context);
}

bool DivideTile(DivisionContext& context) {
  return HasElement(context, 1, context.axis(), 1) && KeepRows(context);
}

bool DivideSlice(DivisionContext& context) {
  const int axis = context.axis();
  context.Take(2, Sharding::Sizes(axis));
  // A slice as long as the axis starts at 0 or fails, on a share too.
  const int64_t rows = context.ShapeOf(context.leader()).dims()[axis];
  return context.leader() == 0 &&
         (HasElement(context, 2, axis, -1)
              ? HasElement(context, 1, axis, 0)
              : HasElement(context, 2, axis, rows)) &&
         KeepRows(context);
}

// Where a strided slice of `rank` axes puts `axis`, if it takes all of it in
// order.
std::optional<int> AxisAfterSlicing(const DivisionContext& context, int rank,
                                    int axis) {
  constexpr int kMaskBits = 31;
  const auto is_in = [&](const char* mask, int entry) {
    return (context.attrs().Int(mask) >> entry & 1) != 0;
  };
  const int64_t entries =
      context.Rank(1) == 1 ? context.ShapeOf(1).dims()[0] : -1;
  if (entries < 0 || entries > kMaskBits) return std::nullopt;
  int unnamed = rank;
  for (int entry = 0; entry < entries; ++entry)
    unnamed -= !is_in("ellipsis_mask", entry) && !is_in("new_axis_mask", entry);
  int from = 0;
  int to = 0;
  for (int entry = 0; entry < entries; ++entry) {
    if (is_in("ellipsis_mask", entry)) {
      if (axis < from + unnamed) break;
      from += unnamed;
      to += unnamed;
    } else if (is_in("new_axis_mask", entry)) {
      ++to;
    } else if (from < axis) {
      ++from;
      to += !is_in("shrink_axis_mask", entry);
    } else {
      const bool takes_all =
          !is_in("shrink_axis_mask", entry) &&
          (is_in("begin_mask", entry) || HasElement(context, 1, entry, 0)) &&
          is_in("end_mask", entry) && HasElement(context, 3, entry, 1);
      return takes_all ? std::optional(to) : std::nullopt;
    }
  }
  return to + axis - from;
}

bool DivideStridedSlice(DivisionContext& context) {
  return context.leader() == 0 &&
         MoveRows(context,
                  AxisAfterSlicing(context, context.Rank(0), context.axis()));
}

bool DivideStridedSliceGrad(DivisionContext& context) {
  constexpr int kGradient = 4;
  const int rank = context.OutputShape().rank();
  for (int axis = 0; axis < rank; ++axis) {
    if (context.leader() != kGradient ||
        AxisAfterSlicing(context, rank, axis) != context.axis())
      continue;
    context.Take(0, Sharding::Sizes(axis));
    context.TakeRows(kGradient, context.axis());
    context.GiveRows(0, axis);
    return true;
  }
  return false;
}

bool DivideGather(DivisionContext& context) {
  const int axis = context.axis();
  const int indices_rank = context.Rank(1);
  const int shared =
      CountedFromStart(context.attrs().Int("batch_dims"), indices_rank);
  const std::optional<int> along =
      context.num_inputs() > 2 ? context.Axis(2, context.Rank(0)) : 0;
  if (!along || indices_rank < 0 || shared > *along || context.leader() > 1 ||
      (context.leader() == 0 && axis == *along))
    return false;
  context.TakeRows(context.leader(), axis);
  if (axis < shared) {
    context.TakeRows(1 - context.leader(), axis);
    context.GiveRows(0, axis);
  } else if (context.leader() == 1) {
    context.GiveRows(0, *along + axis - shared);
  } else {
    context.GiveRows(0,
                     axis < *along ? axis : axis + indices_rank - 1 - shared);
  }
  return true;
}

// Input 1 has keys of `kKeyRank` axes each, which are looked up in input 0.
template <int kKeyRank>
bool DivideLookUp(DivisionContext& context) {
  if (context.leader() != 1 || context.axis() >= context.Rank(1) - kKeyRank ||
      (context.num_inputs() > 2 && context.Rank(2) != 0))
    return false;
  context.TakeRows(1, context.axis());
  context.GiveRows(0, context.axis());
  return true;
}

bool DivideReverseSequence(DivisionContext& context) {
  const auto axis = static_cast<int>(context.attrs().Int("batch_dim"));
  if (context.axis() != (context.leader() == 0 ? axis : 0)) return false;
  context.TakeRows(0, axis);
  context.TakeRows(1, 0);
  context.GiveRows(0, axis);
  return true;
}

// A type of another size adds or removes the last axis.
bool DivideBitcast(DivisionContext& context) {
  const Node& node = context.node();
  return (context.axis() < context.Rank(0) - 1 ||
          ElementSize(node.input_types[0].dtype) >=
              ElementSize(node.output_types[0].dtype)) &&
         LeaveRows(context);
}

bool DivideBroadcastTo(DivisionContext& context) {
  const int added = context.OutputShape().rank() - context.Rank(0);
  if (context.leader() != 0 || added < 0) return false;
  context.Take(1, Sharding::Sizes(context.axis() + added));
  return MoveRows(context, context.axis() + added);
}

// The input `kSizes` is the output's shape, and the others are scalars.
template <int kSizes>
bool MakeRows(DivisionContext& context) {
  const int axis = context.probe().BatchAxis(context.OutputShape()).value_or(0);
  context.Take(kSizes, Sharding::Sizes(axis));
  context.GiveRows(0, axis);
  return true;
}

// The gradient of a share's own statistic goes back to that share alone.
bool RepeatForRows(DivisionContext& context) {
  const PartialShape& shape = context.ShapeOf(0);
  const int axis =
      context.probe().BatchAxis(context.OutputShape()).value_or(0) -
      (context.OutputShape().rank() - shape.rank());
  if (!shape.has_rank() || (axis >= 0 && shape.dims()[axis] != 1)) return false;
  if (context.Input(0).of_own_statistics) context.Take(0, Sharding::Own());
  return MakeRows<1>(context);
}

}  // namespace

void AddArrayDivisions(DivisionRuleBook& rules) {
  rules.rows.Add("Reshape", DivideReshape);
  rules.any_axis.Add("ExpandDims", DivideExpandDims);
  rules.rows.Add("OneHot", DivideOneHot);
  rules.rows.Add("Squeeze", DivideSqueeze);
  rules.any_axis.Add("ConjugateTranspose Transpose", DivideTranspose);
  rules.any_axis.Add("Pack", DividePack);
  rules.rows.Add("Unpack", DivideUnpack);
  rules.rows.Add("Concat", DivideAlongOtherAxes<0, -1>);
  rules.rows.Add("ConcatV2", DivideAlongOtherAxes<-1, -1>);
  rules.rows.Add("Split", DivideAlongOtherAxes<0, 1>);
  rules.rows.Add("Cumprod Cumsum CumulativeLogsumexp ReverseV2 Roll SplitV",
                 DivideAlongOtherAxes<-1, 0>);
  rules.rows.Add("MirrorPad MirrorPadGrad Pad PadV2", DividePad);
  rules.rows.Add("Tile", DivideTile);
  rules.rows.Add("Slice", DivideSlice);
  rules.rows.Add("StridedSlice", DivideStridedSlice);
  rules.rows.Add("StridedSliceGrad", DivideStridedSliceGrad);
  rules.rows.Add("Gather GatherV2 ResourceGather", DivideGather);
  rules.rows.Add("GatherNd ResourceGatherNd", DivideLookUp<1>);
  rules.rows.Add("LookupTableFind LookupTableFindV2", DivideLookUp<0>);
  rules.rows.Add("ReverseSequence", DivideReverseSequence);
  rules.rows.Add("Bitcast", DivideBitcast);
  rules.rows.Add("EnsureShape", LeaveRows);
  rules.rows.Add("BroadcastTo", DivideBroadcastTo);

  rules.sources.Add(
      "Empty Fill RandomStandardNormal RandomUniform RandomUniformInt "
      "StatelessRandomNormal StatelessRandomNormalV2 StatelessRandomUniform "
      "StatelessRandomUniformFullIntV2 StatelessRandomUniformInt "
      "StatelessRandomUniformIntV2 StatelessRandomUniformV2 "
      "StatelessTruncatedNormal StatelessTruncatedNormalV2 TruncatedNormal",
      MakeRows<0>);
  rules.sources.Add("BroadcastTo Tile", RepeatForRows);
}

}  // namespace troupe
