#include "partition/distribute/stage/forward_order.h"

#include <algorithm>
#include <limits>
#include <set>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "partition/distribute/shard/effects.h"
#include "partition/rewrite/calls.h"

namespace troupe {
namespace {

// Weights of this size are never sent to a further node that uses them.
constexpr double kUnsentBytes = 1 << 20;

// Nodes that are not fixed and that values connect, in topological order.
struct Computation {
  std::vector<Node*> nodes;
  bool uses_weights =
      false;  // Other than by writing them, as an initializer does.
  double time = 0;
};

std::vector<Computation> FindComputations(const NodeKinds& kinds) {
  std::vector<int> index_of(kinds.order.size(), -1);
  std::vector<Computation> computations;
  for (Node* first : kinds.order) {
    if (kinds[first].is_fixed) continue;
    std::vector<const Node*> open;
    const auto reach = [&](const Node* node) {
      if (kinds[node].is_fixed || index_of[node->id] >= 0) return;
      index_of[node->id] = static_cast<int>(computations.size());
      open.push_back(node);
    };
    for (reach(first); !open.empty();) {
      const Node* node = open.back();
      open.pop_back();
      for (const Output& input : node->inputs) reach(input.node);
      for (const Consumer& use : kinds.consumers[node->id]) {
        if (use.input != Consumer::kControl) reach(use.node);
      }
    }
    if (index_of[first->id] == std::ssize(computations))
      computations.emplace_back();
    Computation& own = computations[index_of[first->id]];
    own.nodes.push_back(first);
    own.time += kinds.estimate->time(*first);
    own.uses_weights |=
        !WritesVariable(*first) && first->traits().files == Files::kNone &&
        std::ranges::any_of(
            first->inputs, [&](Output input) { return kinds.IsWeight(input); });
  }
  std::ranges::stable_sort(computations, std::greater(),
                           [](const Computation& each) {
                             return std::pair(each.uses_weights, each.time);
                           });
  return computations;
}

class Orderer {
 public:
  Orderer(const Graph& graph, const NodeKinds& kinds, int devices, Units& units)
      : kinds_(kinds),
        estimate_(*kinds.estimate),
        units_(units),
        order_{devices, std::vector<bool>(graph.size())},
        depths_(graph.size()),
        bounds_(graph.size(), kEnd),
        is_visited_(graph.size()),
        is_sent_(graph.size()) {}

  ForwardOrder Run() {
    for (Node* node : kinds_.order) {
      if (kinds_[node].is_fixed) {
        for (const Output& weight : WeightsOf(*node))
          units_.Join(node, weight.node);
      }
      for (const Output& input : node->inputs)
        depths_[node->id] = std::max(
            depths_[node->id],
            kinds_[input.node].is_fixed ? 0 : depths_[input.node->id] + 1);
    }
    for (const Computation& computation : FindComputations(kinds_))
      Order(computation);
    FollowConsumers();
    for (const Node* node : kinds_.order) {
      if (!HasPosition(node) && units_[node].state_bytes >= kSmallTensorBytes)
        PositionOf(node) = order_.positions++;
    }
    FollowConsumers();
    for (const Node* node : kinds_.order) {
      if (HasPosition(node)) continue;
      int latest = 0;
      for (const Output& input : node->inputs)
        latest = std::max(latest, PositionOf(input.node));
      for (const Node* source : node->control_inputs) {
        if (node->inputs.empty()) latest = std::max(latest, PositionOf(source));
      }
      PositionOf(node) = latest;
    }
    return std::move(order_);
  }

 private:
  static constexpr int kOpen = Units::kOpen;
  static constexpr int kEnd = std::numeric_limits<int>::max();

  int& PositionOf(const Node* node) { return units_[node].position; }
  bool HasPosition(const Node* node) { return PositionOf(node) != kOpen; }
  bool IsForward(const Node* node) const {
    return !kinds_[node].is_fixed && !kinds_[node].is_backward;
  }

  // A saver takes all the weights, and must not bring them together.
  std::vector<Output> WeightsOf(const Node& node) const {
    std::vector<Output> weights;
    for (const Output& input : node.inputs) {
      if (kinds_.IsWeight(input) && node.traits().files == Files::kNone)
        weights.push_back(input);
    }
    return weights;
  }

  void Order(const Computation& computation) {
    const bool is_new = !Follows(computation);
    std::vector<Node*> forward;
    std::vector<Node*> backward;
    for (Node* node : computation.nodes) {
      if (IsForward(node) || !kinds_[node].is_dead_end)
        (IsForward(node) ? forward : backward).push_back(node);
      order_.counts[node->id] = is_new;
    }
    JoinWeights(forward);
    if (is_new) LayOut(forward);
    for (const Node* node : forward) FollowInputs(*node);
    for (const Node* node : backward) {
      for (const Output& weight : WeightsOf(*node)) {
        if (!is_sent_[weight.node->id]) units_.Join(node, weight.node);
      }
    }
    for (auto node = backward.rbegin(); node != backward.rend(); ++node)
      FollowUpdate(**node);
    for (const Node* node : backward) FollowForwardOp(*node);
    for (auto node = backward.rbegin(); node != backward.rend(); ++node)
      FollowLatestConsumer(**node);
  }

  // Whether most of what it uses has a position.
  bool Follows(const Computation& computation) {
    std::set<int> seen;
    double known = 0;
    double unknown = 0;
    for (const Node* node : computation.nodes) {
      known += HasPosition(node) ? 1 : 0;
      for (const Output& weight : WeightsOf(*node)) {
        if (seen.insert(units_.Root(weight.node)).second)
          (HasPosition(weight.node) ? known : unknown) +=
              1 + units_[weight.node].state_bytes;
      }
    }
    return known > unknown;
  }

  // Weights are with the first node that uses them. A later one comes to them,
  // unless they are less to send than its own tensors.
  void JoinWeights(const std::vector<Node*>& forward) {
    absl::flat_hash_set<int> used;
    for (Node* node : forward) {
      for (const Output& weight : WeightsOf(*node)) {
        double own_bytes =
            node->output_types.empty() ? 0 : estimate_.bytes({node, 0});
        for (const Output& input : node->inputs)
          own_bytes += kinds_.IsWeight(input) ? 0 : estimate_.bytes(input);
        if (used.contains(units_.Root(weight.node)) &&
            estimate_.bytes(weight) < std::min(own_bytes, kUnsentBytes)) {
          is_sent_[weight.node->id] = true;
        } else {
          units_.Join(node, weight.node);
          used.insert(units_.Root(node));
        }
      }
    }
  }

  bool IsHeavy(const Node& node) {
    return node.traits().cost == OpCost::kProduct ||
           IsFunctionalControlFlow(node) ||
           units_[&node].state_bytes >= kUnsentBytes;
  }

  // Side branches of light nodes, such as a moving average's, are left to
  // follow their inputs.
  void LayOut(std::vector<Node*> forward) {
    std::ranges::stable_sort(forward, std::greater(), [&](const Node* node) {
      return depths_[node->id];
    });
    for (Node* node : forward) {
      if (node == forward[0] || IsHeavy(*node)) LayOutUpTo(node);
    }
  }

  // The deepest input comes first, so that the others lie just before their
  // use.
  void LayOutUpTo(Node* last) {
    for (std::vector<std::pair<Node*, bool>> open = {{last, false}};
         !open.empty();) {
      const auto [node, has_inputs] = open.back();
      open.pop_back();
      if (has_inputs) {
        if (OnlyPointsAtValues(*node)) {
          FollowInputs(*node);
        } else if (!HasPosition(node)) {
          PositionOf(node) = order_.positions++;
        }
      } else if (!is_visited_[node->id]) {
        is_visited_[node->id] = true;
        open.emplace_back(node, true);
        const auto first = std::ssize(open);
        for (const Output& input : node->inputs) {
          if (IsForward(input.node) && !IsBackEdge(*input.node, *node))
            open.emplace_back(input.node, false);
        }
        std::stable_sort(open.begin() + first, open.end(),
                         [&](const auto& a, const auto& b) {
                           return depths_[a.first->id] < depths_[b.first->id];
                         });
      }
    }
  }

  void FollowInputs(const Node& node) {
    if (HasPosition(&node)) return;
    int latest = kOpen;
    for (const Output& input : node.inputs) {
      if (!kinds_[input.node].is_fixed)
        latest = std::max(latest, PositionOf(input.node));
    }
    PositionOf(&node) = latest;
  }

  bool GivesOnlyScalars(Node& node) const {
    for (int index = 0; index < std::ssize(node.output_types); ++index) {
      if (!estimate_.is_scalar({&node, index})) return false;
    }
    return !node.output_types.empty();
  }

  // What serves only one position, as a weight's gradient does, goes there. The
  // norm of all the gradients does not count as a use.
  void FollowUpdate(Node& node) {
    if (HasPosition(&node) || GivesOnlyScalars(node) ||
        node.traits().shape_only)
      return;
    std::set<int> positions;
    for (const Consumer& use : kinds_.consumers[node.id]) {
      if (use.input != Consumer::kControl && !IsSummary(*use.node) &&
          !kinds_[use.node].is_dead_end)
        positions.insert(PositionOf(use.node));
    }
    if (positions.size() == 1) PositionOf(&node) = *positions.begin();
  }

  // Whether it only measures its input, alone or with its one consumer.
  bool IsSummary(Node& node) const {
    const std::vector<Consumer>& uses = kinds_.consumers[node.id];
    return node.traits().shape_only || GivesOnlyScalars(node) ||
           (uses.size() == 1 && GivesOnlyScalars(*uses[0].node));
  }

  // A gradient op takes tensors that its forward op took or gave, and gradients
  // from later positions.
  void FollowForwardOp(const Node& node) {
    if (HasPosition(&node)) return;
    if (node.traits().shape_only && !node.traits().is_elementwise())
      return FollowInputs(node);
    int& bound = bounds_[node.id];
    int gradients = 0;
    for (const Output& input : node.inputs) {
      if (!kinds_[input.node].is_backward || !IsFloating(input.type().dtype) ||
          estimate_.is_scalar(input))
        continue;
      bound =
          std::min(bound, HasPosition(input.node) ? PositionOf(input.node)
                                                  : bounds_[input.node->id]);
      ++gradients;
    }
    int position = gradients > 1 ? bound : kEnd;
    for (const Output& input : node.inputs) {
      if (IsForward(input.node))
        position = std::min({position, bound, LastUseOf(*input.node, bound)});
    }
    if (position != kEnd) PositionOf(&node) = position;
  }

  // A gradient is reshaped or copied only where it is needed, so that it
  // crosses a cut once.
  void FollowLatestConsumer(const Node& node) {
    if (HasPosition(&node) || bounds_[node.id] == kEnd) return;
    int latest = kOpen;
    for (const Consumer& use : kinds_.consumers[node.id]) {
      if (use.input != Consumer::kControl)
        latest = std::max(latest, PositionOf(use.node));
    }
    PositionOf(&node) =
        latest != kOpen ? std::min(latest, bounds_[node.id]) : bounds_[node.id];
  }

  // The last position up to `bound` at which the forward pass has the node's
  // results, or kEnd.
  int LastUseOf(const Node& node, int bound) {
    int last = PositionOf(&node) <= bound ? PositionOf(&node) : kOpen;
    for (const Consumer& use : kinds_.consumers[node.id]) {
      if (use.input != Consumer::kControl && IsForward(use.node) &&
          PositionOf(use.node) <= bound)
        last = std::max(last, PositionOf(use.node));
    }
    return last == kOpen ? kEnd : last;
  }

  // Twice, since a unit may get its position after some of its nodes' turn.
  void FollowConsumers() {
    for (int round = 0; round < 2; ++round) {
      for (auto node = kinds_.order.rbegin(); node != kinds_.order.rend();
           ++node) {
        if (HasPosition(*node)) continue;
        int first = kEnd;
        for (const Consumer& use : kinds_.consumers[(*node)->id]) {
          if (use.input != Consumer::kControl && HasPosition(use.node) &&
              use.node->traits().files != Files::kWrite)
            first = std::min(first, PositionOf(use.node));
        }
        if (first != kEnd) PositionOf(*node) = first;
      }
    }
  }

  const NodeKinds& kinds_;
  const Estimate& estimate_;
  Units& units_;
  ForwardOrder order_;
  // These are by id.
  std::vector<int> depths_;
  std::vector<int>
      bounds_;  // The earliest position of a gradient that it takes.
  std::vector<bool> is_visited_;
  std::vector<bool> is_sent_;  // Its weights go to nodes at other positions.
};

}  // namespace

ForwardOrder OrderUnits(const Graph& graph, const NodeKinds& kinds, int devices,
                        Units& units) {
  return Orderer(graph, kinds, devices, units).Run();
}

}  // namespace troupe
