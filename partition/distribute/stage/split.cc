#include "partition/distribute/stage/split.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <utility>

#include "partition/distribute/replicate/divide_variables.h"
#include "partition/distribute/shard/effects.h"
#include "partition/distribute/stage/balance.h"
#include "partition/distribute/stage/crowding.h"
#include "partition/distribute/stage/forward_order.h"
#include "partition/distribute/stage/function_contents.h"
#include "runtime/core/byte_count.h"
#include "runtime/graph/frames.h"
#include "runtime/graph/shards.h"

namespace troupe {
namespace {

// As Estimate::time counts. It is about that of 100 GFLOPS over a link of 2
// GB/s.
constexpr double kTimeForSentByte = 50;
// A cut elsewhere may part ops that would have been fused.
constexpr double kCostOfCutBeforeOtherOps = 1.5;
// Smaller variables beside a divided one stay whole.
constexpr double kLeastPartOfLargest = 1.0 / 16;

// A variable or a large constant, with all the nodes that hold it.
struct State {
  std::vector<Node*> holders;
  double bytes = 0;
  bool can_be_divided = true;
  bool is_slot = false;
  bool is_used_by_rows = false;
  bool is_used_in_loop = false;
};

class Splitter {
 public:
  Splitter(Graph& graph, int first_id, const DeviceSet& devices,
           const Splitting& splitting, const NodeKinds& kinds, Units units)
      : graph_(graph),
        first_id_(first_id),
        devices_(devices),
        splitting_(splitting),
        replicas_(splitting.replication.replicas),
        kinds_(kinds),
        estimate_(*kinds.estimate),
        units_(std::move(units)),
        order_(OrderUnits(graph, kinds, devices.size(), units_)) {
    model_.layers.resize(order_.positions - devices.size());
    model_.of_devices.resize(devices.size());
  }

  absl::StatusOr<ChosenStages> Run() {
    FindStates();
    for (const State& state : states_) CountState(state);
    for (Node* node : kinds_.order) CountStep(*node);
    CountCuts();
    std::optional<Stages> stages = Balance(model_, MemoryOfStages());
    ChosenStages chosen;
    if (!stages || !OtherDevicesHaveRoom()) chosen.fits = DoesNotFit();
    if (!stages)
      stages = Balance(model_, std::vector(splitting_.stages, kUnlimited));
    if (!stages) return chosen.fits;
    for (const auto& node : graph_.nodes()) {
      const std::optional<int> layer = IndexOfLayer(*node);
      chosen.devices.push_back(layer ? stages->stage_of[*layer]
                                     : DeviceOf(*node));
    }
    for (const State& state : states_) {
      const std::optional<int> layer = IndexOfLayer(*state.holders[0]);
      Divide(state, chosen.devices[state.holders[0]->id],
             layer && stages->is_divided[*layer]);
    }
    return chosen;
  }

 private:
  // Nothing if the node's device is settled.
  std::optional<int> IndexOfLayer(const Node& node) {
    const Units::Unit& unit = units_[&node];
    if (unit.device != Units::kOpen || unit.position < devices_.size())
      return std::nullopt;
    return unit.position - devices_.size();
  }
  int DeviceOf(const Node& node) {
    const Units::Unit& unit = units_[&node];
    return unit.device != Units::kOpen ? unit.device : unit.position;
  }
  Layer& LayerOf(const Node& node) {
    const std::optional<int> layer = IndexOfLayer(node);
    return layer ? model_.layers[*layer] : model_.of_devices[DeviceOf(node)];
  }

  void FindStates() {
    ContentsReader contents(graph_);
    std::set<std::string> keys_in_bodies;
    std::map<std::pair<std::string, int>, size_t> indexes;
    for (const auto& node : graph_.nodes()) {
      if (IsFunctionalControlFlow(*node))
        keys_in_bodies.merge(contents.Of(*node).state_keys);
    }
    for (const auto& node : graph_.nodes()) {
      const std::optional<std::string> key = StateKeyOf(*node);
      const double bytes = StateBytes(*node);
      if (!key || bytes == 0) continue;
      const size_t index =
          indexes
              .try_emplace({*key, IndexOfLayer(*node) ? -1 : DeviceOf(*node)},
                           states_.size())
              .first->second;
      if (index == states_.size())
        states_.push_back({.bytes = bytes,
                           .can_be_divided = node->id >= first_id_ &&
                                             !keys_in_bodies.contains(*key)});
      AddHolder(*node, states_[index]);
      double& largest = largest_in_[&LayerOf(*node)];
      largest = std::max(largest, bytes);
    }
  }

  void AddHolder(Node& holder, State& state) const {
    state.holders.push_back(&holder);
    state.is_slot |= kinds_.IsOptimizerSlot(holder);
    state.can_be_divided &=
        holder.attrs.Shape("shape") == state.holders[0]->attrs.Shape("shape");
    for (const Consumer& use : kinds_.UsesOf(holder)) {
      state.can_be_divided &= CanUseDividedVariable(*use.node, use.input);
      state.is_used_in_loop |=
          frames_.ok() && frames_->of_node[use.node->id] != Frames::kRoot;
      state.is_used_by_rows |= use.node->InputNamed("indices").has_value();
    }
  }

  std::optional<int> AxisOf(const State& state, int count) const {
    const PartialShape shape = state.holders[0]->attrs.Shape("shape");
    if (!state.can_be_divided || state.bytes < kSmallTensorBytes ||
        shape.rank() == 0)
      return std::nullopt;
    if (!state.is_used_by_rows) return Shards::AxisFor(shape, count);
    return shape.dims()[0] >= count ? std::optional(0) : std::nullopt;
  }

  bool GoesAmongStages(const State& state) {
    const Node& holder = *state.holders[0];
    return IndexOfLayer(holder) && AxisOf(state, splitting_.stages) &&
           state.bytes >= kLeastPartOfLargest * largest_in_[&LayerOf(holder)];
  }
  bool GoesAmongReplicas(const State& state) const {
    return splitting_.divides_slots() && state.is_slot &&
           !state.is_used_in_loop && AxisOf(state, replicas_);
  }

  void CountState(const State& state) {
    Layer& layer = LayerOf(*state.holders[0]);
    if (const std::optional<Shards> shards =
            Shards::Of(state.holders[0]->attrs)) {
      for (const std::string& name : shards->devices)
        model_.of_devices[devices_.IndexOf(name).value_or(0)].whole.state +=
            state.bytes / shards->count();
      return;
    }
    const double elsewhere =
        GoesAmongReplicas(state) ? state.bytes - state.bytes / replicas_ : 0;
    if (!GoesAmongStages(state)) {
      layer.whole.state += state.bytes - elsewhere;
      return;
    }
    layer.divisible.state += state.bytes;
    layer.state_elsewhere += elsewhere;
    divisible_sizes_.emplace(&layer, state.bytes);
  }

  // A tensor of a variable's size is taken for its gradient or the like, which
  // is divided with it and does not shrink with microbatches.
  void CountStep(Node& node) {
    if (!order_.counts[node.id]) return;
    Layer& layer = LayerOf(node);
    layer.time += estimate_.time(node);
    if (OnlyPointsAtValues(node)) return;
    const double microbatches = splitting_.replication.microbatches;
    const double part_in_flight =
        std::min(1.0, splitting_.stages / microbatches);
    MemoryNeed whole;
    MemoryNeed divisible;
    const auto add = [&](Output tensor) {
      const double bytes = estimate_.bytes(tensor);
      if (kinds_.IsWeight(tensor) || CarriesHandle(tensor.type())) return;
      if (divisible_sizes_.contains({&layer, bytes})) {
        divisible.peak += bytes;
        if (WritesVariable(node)) divisible.kept = bytes;
      } else {
        whole.peak += bytes / microbatches;
        if (tensor.node == &node && IsKeptForGradient(tensor))
          whole.kept += bytes * part_in_flight;
      }
    };
    for (const Output& input : node.inputs) add(input);
    for (int index = 0; index < std::ssize(node.output_types); ++index)
      add({&node, index});
    for (const auto& [total, own] : {std::pair(&layer.whole, whole),
                                     std::pair(&layer.divisible, divisible)}) {
      total->kept += own.kept;
      total->peak = std::max(total->peak, own.peak);
    }
  }

  bool IsKeptForGradient(Output tensor) const {
    return !kinds_[tensor.node].is_backward &&
           std::ranges::any_of(kinds_.consumers[tensor.node->id],
                               [&](const Consumer& use) {
                                 return use.input != Consumer::kControl &&
                                        use.node->inputs[use.input] == tensor &&
                                        kinds_[use.node].is_backward &&
                                        !use.node->traits().shape_only;
                               });
  }

  // A tensor crosses every cut between the first and the last layer that have
  // it.
  void CountCuts() {
    std::vector<double> changes(model_.layers.size() + 1);
    std::vector<bool> has_product(model_.layers.size());
    absl::flat_hash_map<Output, std::pair<int, int>> spans;
    for (const Node* node : kinds_.order) {
      const std::optional<int> to = IndexOfLayer(*node);
      if (!to || !order_.counts[node->id]) continue;
      if (node->traits().cost == OpCost::kProduct) has_product[*to] = true;
      for (const Output& input : node->inputs) {
        const std::optional<int> from = IndexOfLayer(*input.node);
        if (!from || input.node->role == NodeRole::kConst ||
            input.node->traits().placeholder)
          continue;
        auto& [first, last] =
            spans.try_emplace(input, *from, *from).first->second;
        const double bytes = estimate_.bytes(input);
        changes[first + 1] -= bytes;
        changes[last + 1] += bytes;
        first = std::min(first, *to);
        last = std::max(last, *to);
        changes[first + 1] += bytes;
        changes[last + 1] -= bytes;
      }
    }
    double bytes = 0;
    for (size_t layer = 0; layer < model_.layers.size(); ++layer) {
      bytes += changes[layer];
      model_.layers[layer].cut_time =
          bytes * kTimeForSentByte *
          (has_product[layer] ? 1 : kCostOfCutBeforeOtherOps);
    }
  }

  // Its devices on all the replicas that there are devices for.
  std::vector<int> CopiesOf(int device) const {
    std::vector<int> copies;
    for (int64_t index = device;
         index < devices_.size() && std::ssize(copies) < replicas_;
         index += splitting_.replication.devices_each)
      copies.push_back(static_cast<int>(index));
    return copies;
  }

  std::vector<double> MemoryOfStages() const {
    std::vector<double> memory(splitting_.stages, kUnlimited);
    for (int stage = 0; stage < splitting_.stages; ++stage) {
      for (const int device : CopiesOf(stage))
        memory[stage] = std::min(memory[stage], MemoryOf(devices_[device]));
    }
    return memory;
  }

  bool OtherDevicesHaveRoom() const {
    for (int device = splitting_.stages; device < devices_.size(); ++device) {
      if (model_.of_devices[device].whole.state > MemoryOf(devices_[device]))
        return false;
    }
    return true;
  }

  absl::Status DoesNotFit() const {
    const double memory = std::ranges::min(MemoryOfStages());
    const std::string problem = absl::StrCat(
        "the model's weights take ", ByteCount(TotalStateBytes(graph_)),
        ", and do not fit ",
        splitting_.stages == 1 ? "one worker"
                               : absl::StrCat(splitting_.stages, " workers"),
        " with ", ByteCount(memory), " of memory");
    const std::optional<int> least =
        OtherDevicesHaveRoom()
            ? LeastStages(model_, memory, Splitting::kMostStages)
            : std::nullopt;
    if (least && *least > splitting_.stages)
      return ResourceExhausted(problem, "; spread it over ", *least,
                               " workers with split=", *least,
                               ", or raise the memory limit");
    return ResourceExhausted(problem,
                             ". No split would do, as too much of it asks for "
                             "one device or cannot be "
                             "divided; raise the memory limit");
  }

  // A later node that holds earlier state takes over how that is divided.
  void Divide(const State& state, int device, bool is_layer_divided) {
    const Node& first = *state.holders[0];
    std::optional<Shards> shards = Shards::Of(first.attrs);
    const bool among_stages = is_layer_divided && GoesAmongStages(state);
    if (!shards && (among_stages || GoesAmongReplicas(state))) {
      std::vector<int> holding = CopiesOf(device);
      if (among_stages) {
        holding.resize(splitting_.stages);
        std::iota(holding.begin(), holding.end(), 0);
      } else if (std::ssize(holding) < replicas_) {
        return;  // A plan will say that workers are missing.
      }
      shards = {first.attrs.Shape("shape").dims(),
                *AxisOf(state, static_cast<int>(holding.size())),
                {},
                !among_stages};
      for (const int index : holding)
        shards->devices.push_back(devices_[index].name);
    }
    for (Node* holder : state.holders) {
      if (!shards || holder->id < first_id_) continue;
      holder->attrs.Set("shape", AttrValue::Shape(PartialShape(shards->shape)));
      shards->Record(holder->attrs);
    }
  }

  Graph& graph_;
  const int first_id_;
  const DeviceSet& devices_;
  const Splitting& splitting_;
  const int replicas_;
  const NodeKinds& kinds_;
  const Estimate& estimate_;
  Units units_;
  const ForwardOrder order_;
  const absl::StatusOr<Frames> frames_ = Frames::Of(graph_);
  Layers model_;
  std::vector<State> states_;
  std::map<const Layer*, double>
      largest_in_;  // The bytes of its largest state.
  std::set<std::pair<const Layer*, double>> divisible_sizes_;
};

}  // namespace

absl::StatusOr<ChosenStages> ChooseStages(Graph& graph, int first_id,
                                          const PlacementRules& rules,
                                          const DeviceSet& devices,
                                          const Splitting& splitting) {
  const int64_t rows = std::max<int64_t>(
      splitting.batch_rows / splitting.replication.replicas, 1);
  TROUPE_ASSIGN_OR_RETURN(const Estimate estimate,
                          Estimate::Of(graph, rows, *splitting.kernels));
  TROUPE_ASSIGN_OR_RETURN(const NodeKinds kinds,
                          NodeKinds::Of(graph, estimate));
  TROUPE_ASSIGN_OR_RETURN(Units units, Units::Of(graph, first_id, rules, kinds,
                                                 LeastMemory(devices)));
  return Splitter(graph, first_id, devices, splitting, kinds, std::move(units))
      .Run();
}

}  // namespace troupe
