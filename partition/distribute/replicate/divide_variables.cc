#include "partition/distribute/replicate/divide_variables.h"

#include <algorithm>
#include <map>
#include <utility>

#include "partition/distribute/cut/collectives.h"
#include "partition/distribute/replicate/copy_nodes.h"
#include "partition/distribute/replicate/shard_builder.h"
#include "partition/distribute/replicate/shard_rules.h"
#include "partition/distribute/shard/effects.h"
#include "partition/place/place.h"
#include "runtime/graph/shards.h"
#include "runtime/graph/state_kind.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

std::optional<Shards> ShardsOf(const Node& node, bool among_replicas) {
  std::optional<Shards> shards = Shards::Of(node.attrs);
  return shards && shards->among_replicas == among_replicas ? shards
                                                            : std::nullopt;
}

// One pass over a step, for one kind of division.
class VariableDivider {
 public:
  VariableDivider(Graph& graph, const DeviceSet& devices, Frames frames,
                  bool among_replicas)
      : graph_(graph),
        among_replicas_(among_replicas),
        frames_(std::move(frames)),
        shapes_(graph, {.trust_hints = true}),
        build_(graph, devices, frames_, shapes_),
        roots_(FinalNodes(graph)) {}

  absl::Status Run() {
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                            TopologicalOrder(graph_));
    // What differs between replicas cannot be divided among them too, and their
    // loops exchange nothing.
    std::vector<bool> stays_whole(graph_.size());
    if (among_replicas_) {
      TROUPE_ASSIGN_OR_RETURN(stays_whole, NodesOfShares(graph_));
      for (const Node* node : order) {
        if (frames_.of_outputs[node->id] != Frames::kRoot)
          stays_whole[node->id] = true;
      }
    }
    shapes_.Update().IgnoreError();  // A run will say what is wrong.
    for (Node* node : order) DivideHolder(*node);
    for (Node* node : order) {
      build_.ApplyRedirections(*node);
      build_.Serve(*node);
      if (stays_whole[node->id] || !DivideNode(*node))
        GiveWholeInputs(*node, build_);
      TROUPE_RETURN_IF_ERROR(build_.status());
    }
    Node waits = {.control_inputs = roots_};
    build_.ApplyRedirections(waits);
    roots_ = waits.control_inputs;
    return absl::OkStatus();
  }

  void DropUnused() { graph_.Retain(ReachableFrom(graph_, roots_)); }

  // Makes the step of all the shards from that of any one.
  absl::Status Unroll() {
    using Role = ShardBuilder::Role;
    std::vector<bool> is_copied;
    for (const auto& node : graph_.nodes())
      is_copied.push_back(build_.RoleOf(*node) == Role::kAtShard ||
                          build_.RoleOf(*node) == Role::kForShard);
    std::vector<std::vector<Node*>> copies;
    for (const std::string& device : shard_devices_) {
      const int shard = static_cast<int>(copies.size());
      TROUPE_ASSIGN_OR_RETURN(
          copies.emplace_back(),
          CopyNodes(graph_, is_copied, absl::StrCat("shard_", shard, "/"),
                    [&](const Node& node) {
                      return build_.RoleOf(node) == Role::kAtShard
                                 ? device
                                 : node.device;
                    }));
      for (const auto& [holder, shards] : holders_)
        copies.back()[holder->id]->attrs.Set(
            "shape", AttrValue::Shape(PartialShape(shards.ShapeOf(shard))));
      for (Node* copy : copies.back()) {
        if (const int64_t rows = copy->attrs.Int("rows");
            Directs(*copy, Directive::kShare) && rows > 0)
          TROUPE_RETURN_IF_ERROR(graph_.Replace(
              copy, "Const", {},
              ConstAttributes(Share::Of(rows, shard, std::ssize(shard_devices_))
                                  .ToTensor())));
      }
    }
    for (int id = 0; id < std::ssize(is_copied); ++id) {
      if (build_.RoleOf(*graph_.node(id)) == Role::kExchange)
        TROUPE_RETURN_IF_ERROR(Join(*graph_.node(id), copies));
    }
    ReplaceByCopies(graph_, is_copied, copies, roots_);
    return absl::OkStatus();
  }

 private:
  void DivideHolder(Node& holder) {
    const std::optional<Shards> shards = ShardsOf(holder, among_replicas_);
    if (!shards) return;
    shard_devices_ = shards->devices;
    holders_.emplace_back(&holder, *shards);
    const Parted parted = {shards->axis, shards->rows()};
    divided_shapes_.emplace(shards->shape, parted);
    Shape own = shards->shape;
    own[shards->axis] = PartialShape::kUnknownDim;
    Shards::Erase(holder.attrs);
    PinResourceName(holder.op, holder.name, holder.attrs);
    holder.attrs.Set("shared_name", AttrValue::String(shards->NameOfShards(
                                        holder.attrs.String("shared_name"))));
    holder.attrs.Set("shape", AttrValue::Shape(PartialShape(own)));
    WorkOnShards(holder, build_);
    build_.SetParts({&holder, 0}, parted);
  }

  bool DivideNode(Node& node) {
    if (std::ranges::any_of(node.inputs, [&](Output input) {
          return build_.PartsOf(input).has_value();
        }))
      return FollowShards(node, build_);
    if (node.output_types.size() != 1 || node.inputs.empty()) return false;
    const PartialShape& shape = build_.FactsOf({&node, 0}).shape;
    const auto like = divided_shapes_.find(shape.dims());
    return like != divided_shapes_.end() &&
           MakeInShards(graph_, node, like->second, among_replicas_, build_);
  }

  absl::Status Join(Node& exchange,
                    const std::vector<std::vector<Node*>>& copies) {
    std::vector<Output> parts;
    parts.reserve(copies.size());
    for (const std::vector<Node*>& copy : copies)
      parts.push_back(
          {copy[exchange.inputs[0].node->id], exchange.inputs[0].index});
    if (Directs(exchange, Directive::kAllGather))
      return graph_.Replace(&exchange, "_JoinRows", std::move(parts),
                            exchange.attrs);
    NodeBuilder build(graph_, exchange.name);
    const Output total =
        CombineInOrder(build, CombinerOf(exchange), parts, exchange.device);
    TROUPE_RETURN_IF_ERROR(build.status());
    return graph_.Replace(&exchange, "Identity", {total});
  }

  Graph& graph_;
  const bool among_replicas_;
  const Frames frames_;
  ShapeInference shapes_;
  ShardBuilder build_;
  std::vector<Node*> roots_;
  std::vector<std::string> shard_devices_;  // The same for all the variables.
  std::vector<std::pair<const Node*, Shards>> holders_;
  std::map<Shape, Parted> divided_shapes_;
};

}  // namespace

bool HasDividedVariables(const Graph& graph, bool among_replicas) {
  return std::ranges::any_of(graph.nodes(), [&](const auto& node) {
    return ShardsOf(*node, among_replicas).has_value();
  });
}

absl::Status DivideAmongStages(Graph& graph, const DeviceSet& devices) {
  if (!HasDividedVariables(graph, /*among_replicas=*/false))
    return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(Frames frames, Frames::Of(graph));
  VariableDivider divider(graph, devices, std::move(frames),
                          /*among_replicas=*/false);
  TROUPE_RETURN_IF_ERROR(divider.Run());
  return divider.Unroll();
}

absl::Status DivideAmongReplicas(Graph& graph, const DeviceSet& devices) {
  if (!HasDividedVariables(graph, /*among_replicas=*/true))
    return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(Frames frames, Frames::Of(graph));
  VariableDivider divider(graph, devices, std::move(frames),
                          /*among_replicas=*/true);
  TROUPE_RETURN_IF_ERROR(divider.Run());
  divider.DropUnused();
  return absl::OkStatus();
}

bool CanUseDividedVariable(const Node& node, int input) {
  if (node.schema == nullptr) return false;  // Its inputs have no types.
  if (!CarriesHandle(node.input_types[input]))
    return !IsFunctionalControlFlow(node);
  return node.traits().reads != Reads::kNothing || CanWriteShards(node);
}

}  // namespace troupe
