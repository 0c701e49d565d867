#include "partition/place/place.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/strip.h"
#include "partition/place/on_host.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

constexpr int kUndecided = -1;

bool UsesHandle(const Node& node) {
  return std::any_of(node.input_types.begin(), node.input_types.end(),
                     CarriesHandle);
}

// These do no work, so moving a tensor to reach them would be waste.
bool FollowsItsInput(const Node& node) {
  return !node.inputs.empty() && (node.role != NodeRole::kOrdinary ||
                                  node.traits().cost == OpCost::kNone);
}

class Placer {
 public:
  Placer(Graph& graph, int first_id, const DeviceSet& devices, bool soft)
      : graph_(graph),
        first_id_(first_id),
        devices_(devices),
        soft_(soft),
        parent_(graph.size()),
        groups_(graph.size()) {
    std::iota(parent_.begin(), parent_.end(), 0);
  }

  absl::Status Run(const DeviceChooser& choose) {
    FormGroups();
    for (const bool users : {false, true}) {
      for (const auto& node : graph_.nodes()) {
        if ((node->id >= first_id_ && UsesHandle(*node)) == users)
          TROUPE_RETURN_IF_ERROR(AddRequest(*node, users));
      }
    }
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                            TopologicalOrder(graph_, first_id_));
    for (int id = 0; id < first_id_; ++id) Decide(*graph_.node(id), kUndecided);
    if (choose) {
      TROUPE_ASSIGN_OR_RETURN(const std::vector<int> chosen, choose(Rules()));
      for (int id = first_id_; id < std::ssize(chosen); ++id) {
        Group& group = GroupOf(*graph_.node(id));
        if (group.device == kUndecided && TakesAnyGpu(group) &&
            devices_[chosen[id]].is_accelerator)
          group.device = chosen[id];
        Decide(*graph_.node(id), chosen[id]);
      }
    }
    std::vector<Node*> producers;
    for (Node* node : order) {
      if (node->inputs.empty() && node->output_types.size() == 1 &&
          GroupOf(*node).size == 1 && !CarriesHandle(node->output_types[0])) {
        producers.push_back(node);
      } else {
        Decide(*node, FollowsItsInput(*node)
                          ? GroupOf(*node->inputs[0].node).device
                          : kUndecided);
      }
    }
    // An input-free producer goes where its first consumer is.
    const auto consumers = ConsumersOf(graph_);
    for (Node* node : producers) {
      Decide(*node, consumers[node->id].empty()
                        ? kUndecided
                        : GroupOf(*consumers[node->id][0].node).device);
    }
    for (Node* node : order) {
      const DeviceInfo& device = devices_[GroupOf(*node).device];
      if (device.is_accelerator) MarkIfOnHost(*node);
      node->device = device.name;
    }
    return absl::OkStatus();
  }

 private:
  struct Group {
    int size = 1;
    int device = kUndecided;
    const DeviceName* request = nullptr;  // Null: any device.
    const Node* requester = nullptr;
  };

  int Root(int id) {
    while (parent_[id] != id) id = parent_[id] = parent_[parent_[id]];
    return id;
  }

  Group& GroupOf(const Node& node) { return groups_[Root(node.id)]; }

  void Join(const Node& a, const Node& b) {
    if (Root(a.id) == Root(b.id)) return;
    GroupOf(b).size += GroupOf(a).size;
    parent_[Root(a.id)] = Root(b.id);
  }

  void FormGroups() {
    absl::flat_hash_map<absl::string_view, const Node*> first_in_class;
    for (const auto& node : graph_.nodes()) {
      for (absl::string_view name : node->attrs.Strings("_class")) {
        if (!absl::ConsumePrefix(&name, "loc:@")) continue;
        // A class is usually named after a node, but need not be.
        const Node* named = graph_.Find(name);
        const Node* leader =
            first_in_class
                .try_emplace(name, named != nullptr ? named : node.get())
                .first->second;
        if (node->id >= first_id_) Join(*node, *leader);
      }
      for (size_t i = 0; node->id >= first_id_ && i < node->input_types.size();
           ++i) {
        if (CarriesHandle(node->input_types[i]))
          Join(*node, *node->inputs[i].node);
      }
    }
  }

  // Graphs have few distinct requests, so each is parsed and checked once.
  absl::StatusOr<const DeviceName*> Satisfiable(const std::string& text) {
    std::unique_ptr<DeviceName>& known = requests_[text];
    if (known != nullptr) return known.get();
    TROUPE_ASSIGN_OR_RETURN(DeviceName request, devices_.ParseRequest(text));
    DeviceName relaxed = request;
    relaxed.type.reset();
    relaxed.index.reset();
    if (!devices_.FirstMatch(relaxed)) {
      return InvalidArgument(
          "it asks for the device '", text, "', but the cluster has ",
          DescribeDevices(),
          "; choose a cluster with that job and task, such as local://",
          request.job.value_or("worker"), "=",
          int64_t{request.task.value_or(0)} + 1);
    }
    const bool exact = devices_.FirstMatch(request).has_value();
    if (!exact && !soft_) {
      return InvalidArgument("it asks for the device '", text,
                             "', but the cluster has ", DescribeDevices(),
                             RemedyFor(request));
    }
    has_several_gpus_ |= exact && request.type == "GPU" && request.index > 0;
    known = std::make_unique<DeviceName>(exact ? request : relaxed);
    return known.get();
  }

  std::string RemedyFor(const DeviceName& request) const {
    int gpus = 0;
    while (devices_.FirstMatch({.type = "GPU", .index = gpus})) ++gpus;
    if (gpus > 0)
      return absl::StrCat(", with ", gpus, gpus == 1 ? " GPU" : " GPUs",
                          " for the graph; allow soft placement to run it on "
                          "another device");
    return absl::StrCat("; allow soft placement to run it on a CPU",
                        request.type == "GPU" ? ", or use device=gpu" : "");
  }

  std::string DescribeDevices() const {
    if (devices_.size() == 1) return "only " + devices_[0].name;
    return absl::StrCat(devices_.size(), " devices, from ", devices_[0].name,
                        " to ", devices_[devices_.size() - 1].name);
  }

  absl::Status AddRequest(const Node& node, bool may_yield) {
    Group& group = GroupOf(node);
    if (node.device.empty()) return absl::OkStatus();
    const absl::StatusOr<const DeviceName*> request = Satisfiable(node.device);
    if (!request.ok()) {
      if (may_yield && group.request != nullptr) return absl::OkStatus();
      return Annotate(request.status(), "cannot place " + node.Describe());
    }
    if (group.request == nullptr || group.request == *request) {
      group.request = *request;
      group.requester = &node;
      return absl::OkStatus();
    }
    // The name that a placed node has says nothing of CPU or GPU.
    if (group.requester->id < first_id_ &&
        devices_.Meets(devices_.FirstMatch(*group.request).value_or(0),
                       **request))
      return absl::OkStatus();
    DeviceName merged = *group.request;
    merged.FillFrom(**request);
    if (group.request->IsCompatibleWith(**request) &&
        devices_.FirstMatch(merged)) {
      TROUPE_ASSIGN_OR_RETURN(group.request, Satisfiable(merged.ToString()));
      return absl::OkStatus();
    }
    if (may_yield || (soft_ && node.id >= first_id_)) return absl::OkStatus();
    return InvalidArgument(node.Describe(), " asks for '", node.device,
                           "', but must share a device with ",
                           group.requester->Describe(), ", which asks for '",
                           group.requester->device,
                           "'; change one of them, or allow soft placement");
  }

  // A graph that names no GPU but the first was written for a machine with one,
  // and so does not stand in the way of a split.
  bool TakesAnyGpu(const Group& group) const {
    return group.request != nullptr && group.request->IsNumberedGpu() &&
           !has_several_gpus_ && devices_.Meets(0, *group.request);
  }

  // A request that names no task, and that the first device meets, is open.
  PlacementRules Rules() {
    PlacementRules rules;
    for (const auto& node : graph_.nodes()) {
      const Group& group = GroupOf(*node);
      const bool asks =
          group.request != nullptr && !TakesAnyGpu(group) &&
          (group.request->task || group.request->IsNumberedGpu() ||
           !devices_.Meets(0, *group.request));
      rules.group.push_back(Root(node->id));
      rules.device.push_back(
          group.device != kUndecided ? group.device
          : asks ? devices_.FirstMatch(*group.request).value_or(0)
                 : PlacementRules::kOpen);
    }
    return rules;
  }

  void Decide(const Node& node, int preferred) {
    Group& group = GroupOf(node);
    if (group.device != kUndecided) return;
    if (group.request == nullptr) {
      group.device = std::max(preferred, 0);
    } else if (preferred != kUndecided &&
               devices_.Meets(preferred, *group.request)) {
      group.device = preferred;
    } else {
      group.device = devices_.FirstMatch(*group.request).value_or(0);
    }
  }

  Graph& graph_;
  const int first_id_;
  const DeviceSet& devices_;
  const bool soft_;
  bool has_several_gpus_ =
      false;                   // Whether a node asks for one past the first.
  std::vector<int> parent_;    // A union-find forest over node ids.
  std::vector<Group> groups_;  // Valid at its roots.
  absl::flat_hash_map<std::string, std::unique_ptr<DeviceName>> requests_;
};

}  // namespace

absl::Status PlaceNodes(Graph& graph, int first_id, const DeviceSet& devices,
                        bool allow_soft_placement,
                        const DeviceChooser& choose) {
  return Placer(graph, first_id, devices, allow_soft_placement).Run(choose);
}

}  // namespace troupe
