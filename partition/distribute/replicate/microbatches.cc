#include "partition/distribute/replicate/microbatches.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "partition/distribute/cut/collectives.h"
#include "partition/distribute/replicate/copy_nodes.h"
#include "partition/distribute/replicate/share_builder.h"
#include "partition/rewrite/calls.h"
#include "runtime/graph/frames.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

constexpr int64_t kMostUnrolledNodes = 2'000'000;

// A microbatch's nodes are known by this name scope, which later passes keep
// and hand on to the nodes that they make of them.
constexpr absl::string_view kMicrobatchScope = "troupe_microbatch_";
constexpr int kOfNone = -1;

int MicrobatchOf(const Node& node) {
  const size_t found = node.name.find(kMicrobatchScope.data());
  if (found == std::string::npos) return kOfNone;
  const absl::string_view rest =
      absl::string_view(node.name).substr(found + kMicrobatchScope.size());
  int index = 0;
  return absl::SimpleAtoi(rest.substr(0, rest.find('/')), &index) && index >= 0
             ? index
             : kOfNone;
}

// Has an exchange take what all microbatches give, each sum as soon as it can.
absl::Status Accumulate(Graph& graph, Node& exchange,
                        const std::vector<std::vector<Node*>>& copies,
                        bool other_replicas) {
  std::vector<Output> parts;
  parts.reserve(copies.size());
  for (const std::vector<Node*>& copy : copies)
    parts.push_back(
        {copy[exchange.inputs[0].node->id], exchange.inputs[0].index});
  Output total;
  if (Directs(exchange, Directive::kAllGather)) {
    NodeBuilder build(graph, exchange.name);
    total = build.Value({.op = "_JoinRows",
                         .inputs = parts,
                         .attrs = exchange.attrs,
                         .device = exchange.device});
    TROUPE_RETURN_IF_ERROR(build.status());
  }
  for (size_t index = 0;
       Directs(exchange, Directive::kAllReduce) && index < parts.size();
       ++index) {
    NodeBuilder build(
        graph, absl::StrCat(kMicrobatchScope, index, "/", exchange.name));
    // A product can take in an AddV2. The first term's must not, or it would
    // wait for the second.
    if (index > 0 && CombinerOf(exchange) == Arithmetic::kAdd) {
      total = build.Value({.op = "AddV2",
                           .inputs = {total, parts[index]},
                           .device = exchange.device});
    } else {
      total = CombineInOrder(
          build, CombinerOf(exchange),
          index == 0 ? std::vector{parts[0]} : std::vector{total, parts[index]},
          exchange.device);
    }
    TROUPE_RETURN_IF_ERROR(build.status());
  }
  exchange.inputs[0] = total;
  return other_replicas ? absl::OkStatus()
                        : graph.Replace(&exchange, "Identity", {total});
}

bool CanRepeat(const Node& node) {
  const OpTraits& traits = node.traits();
  return node.role <= NodeRole::kConst && !IsExchange(node) &&
         traits.calls == Calls::kNothing &&
         (traits.reads != Reads::kNothing ||
          (!node.schema->is_stateful &&
           std::ranges::none_of(node.input_types, &PortType::is_ref)));
}

// A node that only orders others, such as the end of one inlined call and the
// start of the next, would make each microbatch wait for all. So what lies
// between two copied nodes that way, and changes nothing, is copied too.
absl::Status CopyWaitsToo(const Graph& graph, std::vector<bool>& is_copied) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                          TopologicalOrder(graph));
  std::vector<bool> leads_to_copy(graph.size());
  for (auto next = order.rbegin(); next != order.rend(); ++next) {
    const Node& node = **next;
    if (is_copied[node.id] || (leads_to_copy[node.id] && CanRepeat(node)))
      ForEachSource(
          node, [&](const Node* source) { leads_to_copy[source->id] = true; });
  }
  std::vector<bool> waits(graph.size());
  for (const Node* node : order) {
    if (is_copied[node->id] || !leads_to_copy[node->id] || !CanRepeat(*node))
      continue;
    is_copied[node->id] = waits[node->id] =
        std::ranges::any_of(
            node->control_inputs,
            [&](const Node* source) { return is_copied[source->id]; }) ||
        std::ranges::any_of(
            node->inputs, [&](Output input) { return waits[input.node->id]; });
  }
  // A node that takes one copy's value must still come after all that it did.
  for (Node* node : order) {
    for (const Output& input : node->inputs) {
      if (!is_copied[node->id] && waits[input.node->id] &&
          node->role != NodeRole::kMerge)
        node->AddControlInput(input.node);
    }
  }
  return absl::OkStatus();
}

// Every wait that it adds goes from one microbatch to a later one of the same
// round, and no edge leads back to an earlier round or microbatch. So it can
// make no cycle.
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
    TROUPE_ASSIGN_OR_RETURN(const std::vector<bool> is_conditional,
                            UnderControlFlow(graph_));
    FreeConstants(is_conditional);
    consumers_ = ConsumersOf(graph_);
    FindRounds();
    FindLegs();
    std::set<int> stages;
    for (Node* node : order_) {
      const Place& place = places_[node->id];
      if (place.microbatch == kOfNone || node->role == NodeRole::kConst)
        continue;
      const int device = devices.IndexOf(node->device).value_or(0);
      stages.insert(device % devices_each);
      for (const int leg : {kAllLegs, place.leg})
        turns_[{device, place.round, leg}][place.microbatch].push_back(node);
    }
    for (const auto& [key, turns] : turns_) {
      const auto [device, round, leg] = key;
      const auto window =
          leg == kAllLegs
              ? std::distance(stages.find(device % devices_each), stages.end())
              : 1;
      auto earlier = turns.begin();
      for (auto later = std::next(earlier, std::min(window, std::ssize(turns)));
           later != turns.end(); ++later, ++earlier)
        AddWait(earlier->second, later->second);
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
    int microbatch = kOfNone;
    // How often its results must meet other microbatches', and come back.
    int round = 0;
    // How often its microbatch has changed device before it.
    int leg = 0;
  };

  // A folded constant waits for the tensor whose shape it came from, in case
  // that is dead or in a loop. Elsewhere that would only hold up a count of
  // rows.
  void FreeConstants(const std::vector<bool>& is_conditional) {
    for (Node* node : order_) {
      if (node->role != NodeRole::kConst || is_conditional[node->id]) continue;
      std::erase_if(node->control_inputs, [&](const Node* source) {
        return places_[source->id].microbatch != kOfNone &&
               !source->schema->is_stateful &&
               source->role == NodeRole::kOrdinary &&
               !source->output_types.empty();
      });
    }
  }

  // A node of no microbatch has the round that those before it must have. A
  // loop's back edge may take another pass.
  void FindRounds() {
    for (bool changed = true; std::exchange(changed, false);) {
      for (auto node = order_.rbegin(); node != order_.rend(); ++node) {
        Place& own = places_[(*node)->id];
        for (const Consumer& use : consumers_[(*node)->id]) {
          const Place& next = places_[use.node->id];
          const bool comes_back =
              next.microbatch != kOfNone &&
              (own.microbatch == kOfNone || next.microbatch < own.microbatch);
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
  // By device, round and leg, and then by microbatch.
  std::map<std::tuple<int, int, int>, std::map<int, std::vector<Node*>>> turns_;
};

}  // namespace

absl::Status UnrollMicrobatches(Graph& graph, int microbatches,
                                bool other_replicas) {
  TROUPE_ASSIGN_OR_RETURN(std::vector<bool> is_copied, NodesOfShares(graph));
  TROUPE_RETURN_IF_ERROR(CopyWaitsToo(graph, is_copied));
  if (std::ranges::count(is_copied, true) * microbatches > kMostUnrolledNodes)
    return ResourceExhausted("with ", microbatches,
                             " microbatches the step would have more than ",
                             kMostUnrolledNodes, " nodes; use fewer");
  const std::vector<Node*> roots = FinalNodes(graph);
  std::vector<std::vector<Node*>> copies;
  for (int index = 0; index < microbatches; ++index) {
    TROUPE_ASSIGN_OR_RETURN(
        copies.emplace_back(),
        CopyNodes(graph, is_copied, absl::StrCat(kMicrobatchScope, index, "/"),
                  [](const Node& node) { return node.device; }));
    for (Node* copy : copies.back()) {
      if (Directs(*copy, Directive::kShare) ||
          Directs(*copy, Directive::kReadBatch) ||
          copy->attrs.Bool(kOwnDrawsAttr))
        copy->attrs.Set(kMicrobatchAttr, AttrValue::Int(index));
    }
  }
  for (int id = 0; id < std::ssize(is_copied); ++id) {
    if (IsExchange(*graph.node(id)))
      TROUPE_RETURN_IF_ERROR(
          Accumulate(graph, *graph.node(id), copies, other_replicas));
  }
  ReplaceByCopies(graph, is_copied, copies, roots);
  return absl::OkStatus();
}

absl::Status ScheduleMicrobatches(Graph& graph, const DeviceSet& devices,
                                  int devices_each,
                                  std::vector<std::string>& notes) {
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
