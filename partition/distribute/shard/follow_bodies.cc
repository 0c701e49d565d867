#include "partition/distribute/shard/follow_bodies.h"

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

// Each loop takes several passes, so the work multiplies with the depth.
constexpr int kMaxBodyDepth = 4;
constexpr int kMaxLoopPasses = 12;

using ShardedTensors = std::vector<ShardedTensor>;

// What `a` and `b` can both be made without an exchange.
std::optional<ShardedTensor> JoinShardings(ShardedTensor a, ShardedTensor b,
                                           DType dtype) {
  if (a.held.is_any() && !b.held.is_any()) return b;
  if (b.held.is_any() && !a.held.is_any()) return a;
  if (a.held.is_whole()) std::swap(a, b);
  a.facts = TensorFacts::Common(a.facts, b.facts);
  if (a.length != b.length) a.length = -1;
  a.depends_on_batch |= b.depends_on_batch;
  if (a.held == b.held) return a;
  const bool has_same_rows = a.held.is_rows() &&
                             a.held.axis < a.facts.shape.rank() &&
                             a.facts.shape.dims()[a.held.axis] >= 0;
  if (dtype == DType::kVariant || !b.held.is_whole() ||
      !(a.held.is_partial() || has_same_rows))
    return std::nullopt;
  return a;
}

class BodyFollower {
 public:
  BodyFollower(const Node& node, const FollowerSettings& settings, int depth)
      : node_(node), settings_(settings), depth_(depth) {
    for (const FunctionRef& function : BranchesOf(node))
      bodies_.push_back(&settings.functions.bodies().at(function.name));
  }

  // `values` are the first ones, and become those of every round.
  bool Loop(ShardedTensors& values,
            std::vector<GraphDivision>& divisions) const {
    const FunctionBody& condition = *bodies_[0];
    const FunctionBody& body = *bodies_[1];
    for (int pass = 0; pass < kMaxLoopPasses; ++pass) {
      const ShardedTensors before = values;
      divisions.clear();
      if (!Follow(condition, before, divisions) ||
          !Follow(body, before, divisions) ||
          !JoinResults(body, divisions[1], values))
        return false;
      if (values == before)
        return Close(condition, ShardedTensors(1), divisions[0]) &&
               Close(body, values, divisions[1]);
    }
    return false;
  }

  bool Branch(const ShardedTensors& arguments, ShardedTensors& results,
              std::vector<GraphDivision>& divisions) const {
    for (const FunctionBody* body : bodies_) {
      if (!Follow(*body, arguments, divisions)) return false;
      for (size_t i = results.size(); i < body->results.size(); ++i)
        results.push_back(divisions.back().Of(body->results[i]->inputs[0]));
      if (!JoinResults(*body, divisions.back(), results)) return false;
    }
    for (size_t i = 0; i < bodies_.size(); ++i) {
      if (!Close(*bodies_[i], results, divisions[i])) return false;
    }
    return true;
  }

 private:
  bool Follow(const FunctionBody& body, const ShardedTensors& arguments,
              std::vector<GraphDivision>& divisions) const {
    absl::StatusOr<GraphDivision> division =
        GraphFollower(body.graph, settings_, depth_ + 1).Run(arguments);
    if (!division.ok()) return false;
    divisions.push_back(*std::move(division));
    return true;
  }

  bool JoinResults(const FunctionBody& body, const GraphDivision& division,
                   ShardedTensors& values) const {
    for (size_t i = 0; i < values.size(); ++i) {
      const std::optional<ShardedTensor> joined =
          JoinShardings(values[i], division.Of(body.results[i]->inputs[0]),
                        node_.output_types[i].dtype);
      if (!joined) return false;
      values[i] = *joined;
      values[i].made = joined->held;
    }
    return true;
  }

  // Has the body give its results as `results` are held, and says whether it
  // then needs nothing from other replicas.
  static bool Close(const FunctionBody& body, const ShardedTensors& results,
                    GraphDivision& division) {
    for (size_t i = 0; i < results.size(); ++i)
      division.nodes[body.results[i]->id].inputs = {results[i].held};
    for (const auto& node : body.graph.nodes()) {
      for (size_t i = 0; i < node->inputs.size(); ++i) {
        if (division.Of(node->inputs[i])
                .NeedsExchange(division.nodes[node->id].inputs[i]))
          return false;
      }
    }
    return true;
  }

  const Node& node_;
  const FollowerSettings& settings_;
  const int depth_;
  std::vector<const FunctionBody*> bodies_;
};

}  // namespace

std::optional<Division> FollowBodies(
    const Node& node, const std::vector<const ShardedTensor*>& inputs,
    Division whole, const FollowerSettings& settings, int depth) {
  const size_t first = IsWhile(node) ? 0 : 1;
  ShardedTensors arguments;
  bool is_divided = false;
  for (size_t i = first; i < inputs.size(); ++i) {
    ShardedTensor& argument = arguments.emplace_back(*inputs[i]);
    // The sum is taken while it can be, as the body may need it.
    if (depth == 0 && node.input_types[i].dtype != DType::kVariant &&
        !argument.held.is_rows())
      argument.held = Sharding::Whole();
    argument.made = argument.held;
    argument.of_own_statistics = false;
    is_divided |= argument.held.is_rows() || argument.held.is_partial();
  }
  if (!is_divided || depth >= kMaxBodyDepth) return std::nullopt;
  Division division = std::move(whole);
  const BodyFollower follower(node, settings, depth);
  ShardedTensors results;
  if (IsWhile(node) ? !follower.Loop(arguments, division.bodies)
                    : !follower.Branch(arguments, results, division.bodies))
    return std::nullopt;
  for (size_t i = first; i < inputs.size(); ++i)
    division.inputs[i] = arguments[i - first].held;
  division.outputs = IsWhile(node) ? arguments : results;
  return division;
}

}  // namespace troupe
