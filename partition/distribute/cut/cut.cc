#include "partition/distribute/cut/cut.h"

#include <algorithm>
#include <map>
#include <utility>

#include "partition/place/place.h"
#include "partition/rewrite/node_builder.h"
#include "partition/rewrite/prune_rewrite.h"
#include "runtime/graph/conditions.h"
#include "runtime/graph/frames.h"
#include "runtime/graph/plan_attrs.h"

namespace troupe {
namespace {

class Cutter {
 public:
  Cutter(Graph& graph, const DeviceSet& devices, Frames frames,
         std::vector<int> conditions)
      : graph_(graph),
        frames_(std::move(frames)),
        conditions_(std::move(conditions)) {
    for (int index = 0; index < devices.size(); ++index)
      devices_[devices[index].name] = devices[index];
  }

  absl::Status Run() {
    for (int id = 0, size = graph_.size(); id < size; ++id) {
      Node& node = *graph_.node(id);
      for (Output& input : node.inputs) {
        if (input.node->device == node.device) continue;
        TROUPE_ASSIGN_OR_RETURN(input.node, Transfer(input, node));
        input.index = 0;
      }
      TROUPE_RETURN_IF_ERROR(CutControlEdges(node));
    }
    return absl::OkStatus();
  }

 private:
  // The `_Recv` that yields `tensor` on the consumer's device.
  absl::StatusOr<Node*> Transfer(Output tensor, const Node& consumer) {
    Node*& recv = transfers_[{tensor, consumer.device}];
    if (recv != nullptr) return recv;
    if (CarriesHandle(tensor.type())) {
      return InvalidArgument(consumer.Describe(), " is on ", consumer.device,
                             ", but needs the variable '", tensor.name(),
                             "', which is on ", tensor.node->device);
    }
    Attributes attrs =
        TransferAttributes(tensor.name(), devices_[tensor.node->device],
                           devices_[consumer.device], false);
    NodeBuilder build(graph_, tensor.node->name);
    build.Add({.op = "_Send",
               .inputs = {tensor},
               .attrs = attrs,
               .device = tensor.node->device});
    attrs.Set("tensor_type", AttrValue::Type(tensor.type().dtype));
    if (!conditions_.empty() && IsAlwaysLive(tensor))
      attrs.Set(kAlwaysLiveAttr, AttrValue::Bool(true));
    if (const int frame = frames_.of_node[consumer.id];
        frame != Frames::kRoot) {
      attrs.Set(kFramePathAttr, AttrValue::Strings(frames_.Path(frame)));
    }
    recv =
        build.Add({.op = "_Recv", .attrs = attrs, .device = consumer.device});
    TROUPE_RETURN_IF_ERROR(build.status());
    return recv;
  }

  // A token is as live as the nodes that it follows.
  bool IsAlwaysLive(Output tensor) const {
    const auto is_live = [&](const Node* node) {
      return conditions_[node->id] == SetPool::kEmpty;
    };
    if (tensor.node->id >= std::ssize(conditions_))
      return std::ranges::all_of(tensor.node->control_inputs, is_live);
    return is_live(tensor.node) && tensor.node->role != NodeRole::kSwitch;
  }

  absl::Status CutControlEdges(Node& node) {
    std::map<std::string, std::vector<Node*>> remote;
    std::erase_if(node.control_inputs, [&](Node* source) {
      if (source->device != node.device)
        remote[source->device].push_back(source);
      return source->device != node.device;
    });
    for (auto& [device, sources] : remote) {
      std::sort(sources.begin(), sources.end(),
                [](const Node* a, const Node* b) { return a->id < b->id; });
      Output& token = tokens_[sources];
      if (token.node == nullptr) {
        NodeBuilder build(graph_, sources[0]->name + "/token");
        token = build.Constant(Tensor::Vector<uint8_t>({}), sources, device);
        TROUPE_RETURN_IF_ERROR(build.status());
      }
      TROUPE_ASSIGN_OR_RETURN(node.control_inputs.emplace_back(),
                              Transfer(token, node));
    }
    return absl::OkStatus();
  }

  Graph& graph_;
  const Frames frames_;
  const std::vector<int> conditions_;  // Empty if no device needs to know.
  absl::flat_hash_map<std::string, DeviceInfo> devices_;
  absl::flat_hash_map<std::pair<Output, std::string>, Node*> transfers_;
  absl::flat_hash_map<std::vector<Node*>, Output> tokens_;
};

}  // namespace

absl::Status CutAtDevices(Graph& graph, const DeviceSet& devices) {
  TROUPE_ASSIGN_OR_RETURN(Frames frames, Frames::Of(graph));
  // An accelerator groups only ops that are dead together.
  std::vector<int> conditions;
  for (int index = 0; index < devices.size() && conditions.empty(); ++index) {
    if (!devices[index].is_accelerator) continue;
    SetPool pool;
    TROUPE_ASSIGN_OR_RETURN(conditions, ConditionsOf(graph, pool));
  }
  return Cutter(graph, devices, std::move(frames), std::move(conditions)).Run();
}

}  // namespace troupe
