#include "partition/distribute/replicate/schedule.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "partition/distribute/replicate/microbatches.h"
#include "partition/distribute/shard/effects.h"
#include "partition/rewrite/calls.h"
#include "partition/rewrite/node_builder.h"
#include "runtime/graph/frames.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

// Whether the order of other nodes can show in what the node does. A loop
// counts from its start.
bool MayChangeState(const Node& node) {
  return MicrobatchOf(node) == kNoMicrobatch &&
         (ChangesResource(node) || node.role == NodeRole::kEnter ||
          node.traits().files == Files::kWrite);
}

// A constant that was folded from a tensor's shape waits for that tensor, which
// would hold up a count of the batch's rows. Where the wait only keeps an
// update behind a read, this has the update wait instead.
absl::Status FreeConstants(Graph& graph) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                          TopologicalOrder(graph));
  TROUPE_ASSIGN_OR_RETURN(const std::vector<bool> is_conditional,
                          UnderControlFlow(graph));
  TROUPE_ASSIGN_OR_RETURN(const Frames frames, Frames::Of(graph));
  const std::vector<bool> is_awaited = AwaitedByMicrobatches(graph);
  std::vector<Node*> early_changes;
  std::ranges::copy_if(order, std::back_inserter(early_changes),
                       [&](const Node* node) {
                         return is_awaited[node->id] && MayChangeState(*node);
                       });
  const std::vector<bool> leads_to_early_change =
      ReachableFrom(graph, early_changes);
  std::vector<bool> follows_change(graph.size());
  std::vector<bool> follows_freed(graph.size());
  std::vector<Node*> updates;
  NodeSpec passed = {.name = "passed", .op = "ControlTrigger"};
  for (Node* node : order) {
    follows_change[node->id] = MayChangeState(*node);
    ForEachSource(*node, [&](const Node* source) {
      if (follows_change[source->id]) follows_change[node->id] = true;
      if (follows_freed[source->id]) follows_freed[node->id] = true;
    });
    if (follows_freed[node->id] && MayChangeState(*node) &&
        frames.of_node[node->id] == Frames::kRoot)
      updates.push_back(node);
    if (node->role != NodeRole::kConst || is_conditional[node->id] ||
        leads_to_early_change[node->id])
      continue;
    std::erase_if(node->control_inputs, [&](Node* source) {
      if (MicrobatchOf(*source) == kNoMicrobatch ||
          source->schema->is_stateful || follows_change[source->id])
        return false;
      passed.control_inputs.push_back(source);
      follows_freed[node->id] = true;
      return true;
    });
  }
  if (passed.control_inputs.empty()) return absl::OkStatus();
  passed.device = passed.control_inputs[0]->device;
  NodeBuilder build(graph, "pipeline");
  Node* trigger = build.Add(std::move(passed));
  for (Node* update : updates) update->control_inputs.push_back(trigger);
  return build.status();
}

// Every wait that it adds goes to a later round, or to a later microbatch of
// the same round, and no edge leads back to an earlier round or microbatch. So
// it can make no cycle.
class MicrobatchScheduler {
 public:
  MicrobatchScheduler(Graph& graph, std::vector<Node*> order,
                      const Frames& frames)
      : graph_(graph),
        order_(std::move(order)),
        places_(graph.size()),
        build_(graph, "pipeline") {
    for (const Node* node : order_) {
      if (frames.of_node[node->id] == Frames::kRoot &&
          frames.of_outputs[node->id] == Frames::kRoot)
        places_[node->id].microbatch = MicrobatchOf(*node);
    }
  }

  absl::Status Run(const DeviceSet& devices, int devices_each) {
    consumers_ = ConsumersOf(graph_);
    FindRounds();
    FindLegs();
    std::set<int> stages;
    for (Node* node : order_) {
      const Place& place = places_[node->id];
      if (place.microbatch == kNoMicrobatch || node->role == NodeRole::kConst)
        continue;
      const int device = devices.IndexOf(node->device).value_or(0);
      stages.insert(device % devices_each);
      for (const int leg : {kAllLegs, place.leg})
        turns_[{device, leg, place.round}][place.microbatch].push_back(node);
    }
    for (const auto& [key, turns] : turns_) {
      const auto [device, leg, round] = key;
      const auto window =
          leg == kAllLegs
              ? std::distance(stages.find(device % devices_each), stages.end())
              : 1;
      auto earlier = turns.begin();
      for (auto later = std::next(earlier, std::min(window, std::ssize(turns)));
           later != turns.end(); ++later, ++earlier)
        AddWait(earlier->second, later->second);
      // The first microbatch is a round ahead if the others take a shape from
      // it, and they must not overtake it.
      const auto ahead = turns_.upper_bound(key);
      if (leg != kAllLegs && ahead != turns_.end() &&
          std::get<0>(ahead->first) == device &&
          std::get<1>(ahead->first) == leg)
        AddWait(ahead->second.rbegin()->second, turns.begin()->second);
    }
    return build_.status();
  }

  // A node after a product, whose result each microbatch must keep until all
  // have met; or null.
  const Node* HeldActivation() const {
    std::vector<bool> is_activation(places_.size());
    for (const Node* node : order_) {
      const Place& own = places_[node->id];
      if (own.microbatch <= 0 || node->traits().shape_only) continue;
      is_activation[node->id] = node->traits().cost == OpCost::kProduct ||
                                IsFunctionalControlFlow(*node);
      for (const Output& input : node->inputs) {
        const Place& before = places_[input.node->id];
        if (before.microbatch != own.microbatch ||
            !is_activation[input.node->id])
          continue;
        if (before.round > own.round) return input.node;
        is_activation[node->id] = true;
      }
    }
    return nullptr;
  }

 private:
  static constexpr int kAllLegs = -1;

  struct Place {
    int microbatch = kNoMicrobatch;
    // How often its results must meet other microbatches', and come back.
    int round = 0;
    // How often its microbatch has changed device before it.
    int leg = 0;
  };

  // A node of no microbatch has the round that those before it must have. A
  // loop's back edge may take another pass.
  void FindRounds() {
    for (bool changed = true; std::exchange(changed, false);) {
      for (auto node = order_.rbegin(); node != order_.rend(); ++node) {
        Place& own = places_[(*node)->id];
        for (const Consumer& use : consumers_[(*node)->id]) {
          const Place& next = places_[use.node->id];
          const bool comes_back = next.microbatch != kNoMicrobatch &&
                                  (own.microbatch == kNoMicrobatch ||
                                   next.microbatch < own.microbatch);
          const int round = next.round + (comes_back ? 1 : 0);
          changed |= round > own.round;
          own.round = std::max(own.round, round);
        }
      }
    }
  }

  void FindLegs() {
    for (const Node* node : order_) {
      Place& own = places_[node->id];
      ForEachSource(*node, [&](const Node* source) {
        const Place& before = places_[source->id];
        if (before.microbatch == own.microbatch &&
            source->role != NodeRole::kConst)
          own.leg = std::max(
              own.leg, before.leg + (source->device != node->device ? 1 : 0));
      });
    }
  }

  // Only the last of `earlier` and the first of `later` need edges.
  void AddWait(const std::vector<Node*>& earlier,
               const std::vector<Node*>& later) {
    absl::flat_hash_set<const Node*> used;
    for (const Node* node : earlier)
      ForEachSource(*node, [&](const Node* source) { used.insert(source); });
    NodeSpec done = {
        .name = "done", .op = "ControlTrigger", .device = earlier[0]->device};
    std::ranges::copy_if(
        earlier, std::back_inserter(done.control_inputs),
        [&](const Node* node) { return !used.contains(node); });
    Node* trigger = build_.Add(std::move(done));
    const absl::flat_hash_set<const Node*> members(later.begin(), later.end());
    for (Node* node : later) {
      bool is_first = true;
      ForEachSource(*node, [&](const Node* source) {
        is_first &= !members.contains(source);
      });
      if (is_first) node->control_inputs.push_back(trigger);
    }
  }

  Graph& graph_;
  const std::vector<Node*> order_;
  std::vector<std::vector<Consumer>> consumers_;
  std::vector<Place> places_;  // By id.
  NodeBuilder build_;
  // By device, leg and round, and then by microbatch.
  std::map<std::tuple<int, int, int>, std::map<int, std::vector<Node*>>> turns_;
};

}  // namespace

absl::Status ScheduleMicrobatches(Graph& graph, const DeviceSet& devices,
                                  int devices_each,
                                  std::vector<std::string>& notes) {
  TROUPE_RETURN_IF_ERROR(FreeConstants(graph));
  TROUPE_ASSIGN_OR_RETURN(std::vector<Node*> order, TopologicalOrder(graph));
  TROUPE_ASSIGN_OR_RETURN(const Frames frames, Frames::Of(graph));
  MicrobatchScheduler scheduler(graph, std::move(order), frames);
  TROUPE_RETURN_IF_ERROR(scheduler.Run(devices, devices_each));
  if (const Node* held = scheduler.HeldActivation())
    notes.push_back(absl::StrCat(
        "the step needs a figure of the whole batch before it can go on from ",
        held->Describe(),
        ", so all microbatches wait there at once; the result is the same, but "
        "they save less memory"));
  return absl::OkStatus();
}

}  // namespace troupe
