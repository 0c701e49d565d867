// How the ops that pass on, measure or store tensors are divided. They take a
// tensor in whatever sharding it is held.
#include <algorithm>

#include "partition/distribute/shard/division_rules.h"
#include "runtime/graph/shapes/shape_rules.h"

namespace troupe {
namespace {

void TakeAsHeld(DivisionContext& context, int input) {
  context.Take(input, context.Input(input).held);
}

void GiveLike(DivisionContext& context, int output, ShardedTensor like) {
  ShardedTensor& tensor = context.division().outputs[output];
  if (context.node().output_types[output].dtype != DType::kVariant)
    like.facts.shape =
        like.facts.shape.Merge(tensor.facts.shape).value_or(like.facts.shape);
  like.made = like.held;
  like.depends_on_batch |= tensor.depends_on_batch;
  tensor = std::move(like);
}

bool PassOnDivided(DivisionContext& context) {
  for (int i = 0; i < context.num_outputs(); ++i) {
    if (context.node().inputs[i].type().is_ref) continue;
    TakeAsHeld(context, i);
    GiveLike(context, i, context.Input(i));
    context.division().outputs[i].depends_on_batch =
        context.Input(i).depends_on_batch;
  }
  context.division().can_follow_sum = context.num_outputs() == 1;
  return true;
}

template <bool kCountsRows>
bool Measure(DivisionContext& context) {
  for (int i = 0; i < context.num_outputs(); ++i) {
    const Sharding& held = context.Input(i).held;
    TakeAsHeld(context, i);
    ShardedTensor& sizes = context.division().outputs[i];
    if (held.is_partial() || held.is_own()) sizes.depends_on_batch = false;
    if (held.is_rows() && kCountsRows &&
        context.node().input_types[i].dtype != DType::kVariant)
      sizes.made = Sharding::Sizes(held.axis);
  }
  return true;
}

// The inputs after the condition are only quoted in the error.
bool AssertOfShare(DivisionContext& context) {
  for (int input = 1; input < context.num_inputs(); ++input) {
    if (context.Input(input).held.is_rows()) TakeAsHeld(context, input);
  }
  return true;
}

// The shape that the items of a new list must have is input 0.
template <bool kIsFilled>
bool MakeList(DivisionContext& context) {
  const std::optional<Shape> sizes = context.Ints(0);
  if (!sizes) return false;
  ShardedTensor list = {.held = Sharding::Any()};
  if (context.Rank(0) == 1) list.facts.shape = PartialShape(*sizes);
  if (const std::optional<int> axis =
          context.probe().BatchAxis(list.facts.shape)) {
    context.Take(0, Sharding::Sizes(*axis));
    list.held = Sharding::Rows(*axis);
  }
  if (const std::optional<Shape> length = context.Ints(1);
      kIsFilled && length && length->size() == 1)
    list.length = length->front();
  GiveLike(context, 0, std::move(list));
  return true;
}

bool MakeEmptyOptional(DivisionContext& context) {
  context.Give(0, Sharding::Any());
  return true;
}

// Lists within lists, and a share's own statistics, are not followed.
bool CanBeItem(const DivisionContext& context, int input) {
  return context.node().input_types[input].dtype != DType::kVariant &&
         !context.Input(input).of_own_statistics;
}

bool MakeOptional(DivisionContext& context) {
  if (context.num_inputs() != 1 || !CanBeItem(context, 0)) return false;
  TakeAsHeld(context, 0);
  GiveLike(context, 0, context.Input(0));
  return true;
}

bool OpenOptional(DivisionContext& context) {
  const std::vector<PartialShape>& declared =
      context.attrs().Shapes("output_shapes");
  if (context.num_outputs() != 1 || declared.size() != 1 ||
      context.Input(0).held.is_any() || !declared[0].Merge(context.ShapeOf(0)))
    return false;
  TakeAsHeld(context, 0);
  GiveLike(context, 0, context.Input(0));
  return true;
}

bool ListFromTensor(DivisionContext& context) {
  ShardedTensor list = context.Input(0);
  const Shape dims = list.facts.shape.dims();
  if (dims.empty() || !CanBeItem(context, 0) ||
      (list.held.is_rows() && list.held.axis == 0))
    return false;
  TakeAsHeld(context, 0);
  if (list.held.is_rows()) context.Take(1, Sharding::Sizes(--list.held.axis));
  list.facts = {PartialShape(DimRange(dims, 1))};
  list.length = dims[0];
  GiveLike(context, 0, std::move(list));
  return true;
}

template <int kItem, bool kAppends = false>
bool StoreItem(DivisionContext& context) {
  ShardedTensor list = context.Input(0);
  const ShardedTensor& item = context.Input(kItem);
  if (!CanBeItem(context, kItem)) return false;
  TakeAsHeld(context, 0);
  if (list.held.is_any()) {
    if (!list.facts.shape.Merge(item.facts.shape)) return false;
    list.held = item.held;
    list.facts = item.facts;
  }
  context.Take(kItem, list.held);
  list.facts = TensorFacts::Common(list.facts, item.facts);
  if (kAppends) list.length = kUnknown;
  GiveLike(context, 0, std::move(list));
  return true;
}

// One item of the list in input 0. The last input is the shape of the zeros
// that stand for an item that was never set.
ShardedTensor ItemOf(DivisionContext& context) {
  ShardedTensor item = context.Input(0);
  TakeAsHeld(context, 0);
  if (item.held.is_rows())
    context.Take(context.num_inputs() - 1, Sharding::Sizes(item.held.axis));
  if (item.held.is_any()) item.held = Sharding::Whole();
  item.length = kUnknown;
  return item;
}

bool GetItem(DivisionContext& context) {
  GiveLike(context, 0, ItemOf(context));
  return true;
}

bool PopItem(DivisionContext& context) {
  GiveLike(context, 0, context.Input(0));
  context.division().outputs[0].length = kUnknown;
  GiveLike(context, 1, ItemOf(context));
  return true;
}

template <bool kTakesAll>
bool StackItems(DivisionContext& context) {
  ShardedTensor stack = ItemOf(context);
  const int64_t length = kTakesAll ? context.Input(0).length : kUnknown;
  if (stack.held.is_rows()) ++stack.held.axis;
  if (stack.facts.shape.has_rank())
    stack.facts = {PartialShape(JoinDims({length}, stack.facts.shape.dims()))};
  GiveLike(context, 0, std::move(stack));
  return true;
}

bool MeasureItems(DivisionContext& context) {
  const ShardedTensor& list = context.Input(0);
  TakeAsHeld(context, 0);
  ShardedTensor& sizes = context.division().outputs[0];
  if (list.held.is_rows()) sizes.made = Sharding::Sizes(list.held.axis);
  if (list.facts.shape.has_rank()) {
    const Shape& dims = list.facts.shape.dims();
    sizes.facts = {PartialShape(Shape{std::ssize(dims)}),
                   {dims.begin(), dims.end()}};
  }
  return true;
}

bool CountItems(DivisionContext& context) {
  TakeAsHeld(context, 0);
  if (context.Input(0).length >= 0)
    context.division().outputs[0].facts.elements = {context.Input(0).length};
  return true;
}

// The sum of lists or optionals, or zeros like one.
bool CombineVariants(DivisionContext& context) {
  if (context.node().output_types[0].dtype != DType::kVariant) return false;
  ShardedTensor sum = context.Input(0);
  for (int input = 0; input < context.num_inputs(); ++input) {
    const ShardedTensor& term = context.Input(input);
    if (sum.held.is_any()) sum = term;
    if (!term.held.is_any() && term.held != sum.held) return false;
    TakeAsHeld(context, input);
  }
  sum.facts.elements.clear();
  GiveLike(context, 0, std::move(sum));
  return true;
}

// A sum does not wait for the Switch and Merge of a conditional.
bool MergeRows(DivisionContext& context) {
  for (int input = 0; input < context.num_inputs(); ++input) {
    if (context.Input(input).held != context.Input(0).held) return false;
    TakeAsHeld(context, input);
  }
  context.GiveRows(0, context.axis());
  return true;
}

}  // namespace

void AddCarrierDivisions(DivisionRuleBook& rules) {
  rules.carriers.Add(
      "DeepCopy GuaranteeConst Identity IdentityN PreventGradient Snapshot "
      "StopGradient",
      PassOnDivided);
  rules.carriers.Add("Shape ShapeN Size", Measure</*kCountsRows=*/true>);
  rules.carriers.Add("Rank", Measure</*kCountsRows=*/false>);
  rules.carriers.Add("Assert", AssertOfShare);
  rules.carriers.Add("EmptyTensorList", MakeList</*kIsFilled=*/false>);
  rules.carriers.Add("TensorListReserve", MakeList</*kIsFilled=*/true>);
  rules.carriers.Add("OptionalNone", MakeEmptyOptional);
  rules.carriers.Add("OptionalFromValue", MakeOptional);
  rules.carriers.Add("OptionalGetValue", OpenOptional);
  rules.carriers.Add("TensorListFromTensor", ListFromTensor);
  rules.carriers.Add("TensorListPushBack", StoreItem<1, /*kAppends=*/true>);
  rules.carriers.Add("TensorListSetItem", StoreItem<2>);
  rules.carriers.Add("TensorListGetItem", GetItem);
  rules.carriers.Add("TensorListPopBack", PopItem);
  rules.carriers.Add("TensorListGather", StackItems</*kTakesAll=*/false>);
  rules.carriers.Add("TensorListStack", StackItems</*kTakesAll=*/true>);
  rules.carriers.Add("TensorListElementShape", MeasureItems);
  rules.carriers.Add("OptionalHasValue TensorListLength", CountItems);
  rules.carriers.Add("AddN ZerosLike", CombineVariants);
  rules.rows.Add("Switch _SwitchN", LeaveRows);
  rules.rows.Add("Merge", MergeRows);
}

}  // namespace troupe
