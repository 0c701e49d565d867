#include "partition/distribute/shard/graph_follower.h"

#include <algorithm>
#include <utility>

#include "partition/distribute/shard/effects.h"
#include "partition/distribute/shard/follow_bodies.h"
#include "partition/place/place.h"
#include "runtime/graph/frames.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

using InputTensors = std::vector<const ShardedTensor*>;

bool AnyHeld(const InputTensors& inputs, Sharding::Kind kind) {
  return std::ranges::any_of(inputs, [&](const ShardedTensor* input) {
    return input->held.kind == kind;
  });
}

int CountExchanges(const InputTensors& inputs, const Division& division) {
  int count = 0;
  for (size_t i = 0; i < inputs.size(); ++i)
    count += inputs[i]->NeedsExchange(division.inputs[i]);
  return count;
}

// A node that works on shares uses each share's own statistics.
void TakeOwnStatistics(const InputTensors& inputs, Division& division) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]->held.is_own() && division.inputs[i].is_whole())
      division.inputs[i] = Sharding::Own();
  }
}

// Completes a division that a rule for linear ops has begun.
void GiveTerms(const InputTensors& inputs, Division& division) {
  TakeOwnStatistics(inputs, division);
  int terms = 0;
  bool is_own = false;
  bool adds_whole = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    terms += inputs[i]->held.is_partial();
    is_own |= inputs[i]->of_own_statistics;
    adds_whole |= division.inputs[i].is_partial() && inputs[i]->held.is_whole();
  }
  division.can_follow_sum = terms == 1 && !is_own;
  ShardedTensor& output = division.outputs[0];
  output.made = output.held = Sharding::Partial();
  output.of_own_statistics = is_own && !adds_whole;
}

}  // namespace

absl::StatusOr<GraphDivision> GraphFollower::Run(
    const std::vector<ShardedTensor>& arguments) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                          TopologicalOrder(graph_));
  TROUPE_ASSIGN_OR_RETURN(const Frames frames, Frames::Of(graph_));
  GraphDivision result;
  result.nodes.resize(graph_.size());
  for (const Node* node : order)
    result.nodes[node->id].outputs.resize(node->output_types.size());
  // What comes of a complete gradient is an update, which no share needs.
  std::vector<bool> is_update(graph_.size());
  for (Node* node : order) {
    is_update[node->id] = IsGradientMark(*node) ||
                          std::ranges::any_of(node->inputs, [&](Output input) {
                            return is_update[input.node->id];
                          });
    Division& division = result.nodes[node->id];
    if (node->role == NodeRole::kArg) {
      division.outputs = {arguments[node->attrs.Int("index")]};
      division.outputs[0].made = division.outputs[0].held;
    } else if (const auto given = settings_.given.find(node);
               given != settings_.given.end()) {
      division.inputs.resize(node->inputs.size());
      division.outputs = {given->second};
    } else {
      Inputs inputs;
      for (const Output& input : node->inputs)
        inputs.push_back(&result.Of(input));
      division = Visit(*node, inputs,
                       frames.of_node[node->id] == Frames::kRoot &&
                           node->role != NodeRole::kEnter &&
                           node->schema != nullptr && !is_update[node->id]);
    }
    for (int i = 0; i < std::ssize(division.outputs); ++i) {
      if (node->output_types[i].dtype != DType::kVariant)
        shapes_.Assume({node, i}, division.outputs[i].facts);
    }
  }
  return result;
}

Division GraphFollower::Visit(Node& node, const Inputs& inputs,
                              bool may_divide) {
  Division whole = {.inputs = std::vector<Sharding>(inputs.size())};
  const bool depends_on_batch =
      std::ranges::any_of(inputs, &ShardedTensor::depends_on_batch);
  const bool shapes_agree = shapes_.Infer(node, depends_on_batch);
  for (int i = 0; i < std::ssize(node.output_types); ++i) {
    ShardedTensor& output = whole.outputs.emplace_back();
    output.depends_on_batch =
        depends_on_batch && node.output_types[i].dtype != DType::kResource;
    if (node.output_types[i].dtype != DType::kVariant)
      output.facts = shapes_.FactsOf({&node, i});
  }
  if (!may_divide) return whole;
  std::optional<Division> divided;
  if (shapes_agree && !settings_.kept_whole.contains(&node))
    divided = Divide(node, inputs, whole);
  Division division =
      divided && Permits(node, *divided) ? *std::move(divided) : whole;
  Settle(node, inputs, division);
  return division;
}

std::optional<Division> GraphFollower::Divide(const Node& node,
                                              const Inputs& inputs,
                                              const Division& whole) const {
  using Kind = Sharding::Kind;
  if (settings_.row_loops.Contains(node)) {
    DivisionContext context(node, inputs, settings_.probe, whole);
    if (!settings_.row_loops.Divide(context)) return std::nullopt;
    return std::move(context.division());
  }
  if (IsFunctionalControlFlow(node))
    return FollowBodies(node, inputs, whole, settings_, depth_);
  const DivisionRuleBook& rules = DivisionRuleBook::Get();
  const Probe& probe = settings_.probe;
  if (DivisionContext context(node, inputs, probe, whole);
      context.Apply(rules.carriers))
    return std::move(context.division());
  const auto is_variant = [](const PortType& type) {
    return type.dtype == DType::kVariant;
  };
  if (whole.outputs.empty() ||
      std::ranges::any_of(node.input_types, is_variant))
    return std::nullopt;
  if (AnyHeld(inputs, Kind::kRows)) return DivideRows(node, inputs, whole);
  DivisionContext context(node, inputs, probe, whole);
  Division& division = context.division();
  if (probe.BatchAxis(context.OutputShape())) {
    if (!context.Apply(rules.sources)) return std::nullopt;
  } else if (AnyHeld(inputs, Kind::kPartial)) {
    if (!context.Apply(rules.linear)) return std::nullopt;
    GiveTerms(inputs, division);
  } else if (AnyHeld(inputs, Kind::kOwn) && HasOnlyValues(node) &&
             !node.schema->is_stateful) {
    TakeOwnStatistics(inputs, division);
    for (int output = 0; output < context.num_outputs(); ++output)
      context.Give(output, Sharding::Own());
  }
  return std::move(division);
}

// Each input that is held by rows may lead. The best needs fewest exchanges.
std::optional<Division> GraphFollower::DivideRows(const Node& node,
                                                  const Inputs& inputs,
                                                  const Division& whole) const {
  std::optional<Division> best;
  int fewest = 0;
  for (int leader = 0; leader < std::ssize(inputs); ++leader) {
    const ShardedTensor& input = *inputs[leader];
    if (!input.held.is_rows() || input.held.axis >= input.facts.shape.rank())
      continue;
    DivisionContext context(node, inputs, settings_.probe, whole, leader);
    if (!DivisionRuleBook::Get().DivideRows(context)) continue;
    TakeOwnStatistics(inputs, context.division());
    const int exchanges = CountExchanges(inputs, context.division());
    if (!best || exchanges < fewest) {
      best = std::move(context.division());
      fewest = exchanges;
    }
    if (fewest == 0) break;
  }
  return best;
}

bool GraphFollower::Permits(const Node& node, const Division& division) const {
  // All replicas run one body, which so cannot give each its own stream.
  if (depth_ > 0 && DrawsRandom(node)) return false;
  return (depth_ == 0 && settings_.own_statistics) ||
         std::ranges::none_of(
             division.outputs,
             [](const ShardedTensor& output) { return output.held.is_own(); });
}

// Decides how the outputs are held, where that is not as they are made.
void GraphFollower::Settle(const Node& node, const Inputs& inputs,
                           Division& division) const {
  const Probe& probe = settings_.probe;
  // What was whole before, such as a sparse gradient after its mark, stays so.
  const bool stays_whole =
      !AnyHeld(inputs, Sharding::Kind::kRows) &&
      std::ranges::any_of(inputs, [&](const ShardedTensor* input) {
        return probe.BatchAxis(input->facts.shape).has_value();
      });
  const bool sums_rows =
      std::ranges::any_of(division.inputs, &Sharding::is_rows) &&
      division.bodies.empty() && HasOnlyValues(node);
  for (size_t i = 0; i < division.outputs.size(); ++i) {
    ShardedTensor& output = division.outputs[i];
    if (!IsTensorValue(node.output_types[i])) continue;
    if (output.made.is_own() && settings_.own_statistics &&
        settings_.own_statistics->contains(&node))
      output.held = Sharding::Own();
    output.of_own_statistics |= output.held.is_own();
    const std::optional<int> axis = probe.BatchAxis(output.facts.shape);
    if (output.held.is_partial() && sums_rows) {
      // A term may overflow a narrow type where the sum does not.
      division.is_widened |= depth_ == 0 &&
                             division.combiner == Arithmetic::kAdd &&
                             IsFloating(node.output_types[i].dtype) &&
                             ElementSize(node.output_types[i].dtype) < 4;
      if (division.is_widened || division.combiner != Arithmetic::kAdd || axis)
        output.held = Sharding::Whole();
    }
    if (axis && output.held.is_whole() && !stays_whole)
      output.held = Sharding::Rows(*axis);
  }
}

}  // namespace troupe
