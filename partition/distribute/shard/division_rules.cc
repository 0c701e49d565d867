#include "partition/distribute/shard/division_rules.h"

#include <utility>

#include "runtime/graph/shapes/shape_rules.h"

namespace troupe {

std::optional<Shape> DivisionContext::Ints(int input) const {
  return KnownElements(Input(input).facts);
}

std::optional<Shape> DivisionContext::Axes(int input, int rank) const {
  std::optional<Shape> axes = Ints(input);
  if (!axes) return std::nullopt;
  for (int64_t& axis : *axes) {
    if (axis < -rank || axis >= rank) return std::nullopt;
    if (axis < 0) axis += rank;
  }
  return axes;
}

std::optional<int> DivisionContext::Axis(int input, int rank) const {
  const std::optional<Shape> axes = Axes(input, rank);
  if (!axes || axes->size() != 1) return std::nullopt;
  return static_cast<int>(axes->front());
}

void DivisionContext::TakeRows(int input, int axis) {
  const bool is_broadcast =
      axis < 0 || (axis < Rank(input) && ShapeOf(input).dims()[axis] == 1);
  if (!is_broadcast) Take(input, Sharding::Rows(axis, groups()));
}

void DivisionContext::Give(int output, Sharding sharding) {
  ShardedTensor& tensor = division_.outputs[output];
  tensor.made = tensor.held = sharding;
}

void DivisionContext::GiveRows(int output, int axis) {
  Give(output, Sharding::Rows(axis, groups()));
  // An op without a shape rule has only its graph's hint, which lacks this.
  PartialShape& shape = division_.outputs[output].facts.shape;
  if (leader_ < 0 || axis >= shape.rank()) return;
  Shape dims = shape.dims();
  dims[axis] = ShapeOf(leader_).dims()[this->axis()];
  shape = PartialShape(std::move(dims));
}

bool MoveRows(DivisionContext& context, std::optional<int> to) {
  if (context.leader() != 0 || !to) return false;
  context.TakeRows(0, context.axis());
  for (int output = 0; output < context.num_outputs(); ++output)
    context.GiveRows(output, *to);
  return true;
}

bool DivisionRuleBook::DivideRows(DivisionContext& context) const {
  return rows.Find(context.node().op) != nullptr ? context.Apply(rows)
                                                 : DivideAnyAxis(context);
}

bool DivisionRuleBook::DivideAnyAxis(DivisionContext& context) const {
  const OpTraits& traits = context.node().traits();
  if (traits.is_elementwise()) return DivideElementwise(context);
  if (traits.reduces != Arithmetic::kNone) return DivideReduction(context);
  return context.Apply(any_axis);
}

const DivisionRuleBook& DivisionRuleBook::Get() {
  static const DivisionRuleBook* const kRules = [] {
    auto* rules = new DivisionRuleBook;
    for (const auto add : {AddArrayDivisions, AddCarrierDivisions,
                           AddMathDivisions, AddNnDivisions, AddTextDivisions})
      add(*rules);
    return rules;
  }();
  return *kRules;
}

}  // namespace troupe
