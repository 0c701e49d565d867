#include "partition/session_graph.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "partition/distribute/cut/collectives.h"
#include "partition/distribute/stage/crowding.h"
#include "partition/distribute/stage/open_nodes.h"
#include "partition/place/large_constants.h"
#include "partition/place/place.h"
#include "partition/rewrite/calls.h"
#include "partition/rewrite/node_builder.h"
#include "partition/rewrite/prune_rewrite.h"
#include "runtime/graph/codec/import.h"
#include "runtime/graph/codec/node_list.h"
#include "runtime/graph/gradients/supersede.h"
#include "runtime/graph/shards.h"
#include "runtime/graph/tensor_name.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

// Runs the copies that gradients need in the place of their originals.
absl::Status UseLatestCopies(Graph& graph, pb::CallableOptions& options) {
  TROUPE_ASSIGN_OR_RETURN(const Supersessions copies, Supersessions::Of(graph));
  if (copies.empty()) return absl::OkStatus();
  std::vector<Output> fed;
  std::vector<Node*> roots;
  for (const std::string& name : options.feed()) {
    TROUPE_ASSIGN_OR_RETURN(fed.emplace_back(),
                            FindTensor(graph, name, "feed"));
    roots.push_back(fed.back().node);
  }
  for (std::string& name : *options.mutable_fetch()) {
    TROUPE_ASSIGN_OR_RETURN(const Output tensor,
                            FindTensor(graph, name, "fetch"));
    name = copies.Latest(tensor).name();
    roots.push_back(copies.Latest(tensor).node);
  }
  for (std::string& name : *options.mutable_target()) {
    TROUPE_ASSIGN_OR_RETURN(Node * target, FindTarget(graph, name));
    name = roots.emplace_back(copies.Latest(target))->name;
  }
  copies.Apply(graph, fed);
  graph.Retain(ReachableFrom(graph, roots));
  return absl::OkStatus();
}

}  // namespace

const Output* SessionGraph::CallResult(absl::string_view tensor) const {
  const TensorName name = TensorName::Parse(tensor);
  const auto found = call_results_.find(name.node);
  if (found == call_results_.end() || name.index < 0 ||
      name.index >= std::ssize(found->second))
    return nullptr;
  return &found->second[name.index];
}

Graph SessionGraph::Take(const std::vector<bool>& needed) const {
  const int64_t count = std::count(needed.begin(), needed.end(), true);
  if (count < kManyNodes || 2 * count < graph_.size())
    return graph_.Clone(needed);
  packed_.emplace(graph_);
  for (auto& [name, results] : call_results_) {
    for (Output& result : results)
      ids_of_results_.push_back(std::exchange(result.node, nullptr)->id);
  }
  Graph taken = std::exchange(graph_, Graph(graph_.ops()));
  taken.Retain(needed);
  return taken;
}

void SessionGraph::Unpack() const {
  if (!packed_) return;
  graph_ = packed_->Unpack();
  packed_.reset();
  auto id = ids_of_results_.begin();
  for (auto& [name, results] : call_results_) {
    for (Output& result : results) result.node = graph_.node(*id++);
  }
  ids_of_results_.clear();
}

absl::Status SessionGraph::Extend(pb::GraphDef def, bool must_fit,
                                  absl::string_view packed_nodes) {
  const LockGuard lock(mutex_);
  Unpack();
  const auto use_call_results = [this](pb::NodeDef& node) {
    mutex_.AssertHeld();
    for (std::string& input : *node.mutable_input()) {
      if (const Output* result = CallResult(input)) input = result->name();
    }
  };
  for (pb::NodeDef& node : *def.mutable_node()) use_call_results(node);
  absl::Status status = GrowOrRollBack(graph_, [&] {
    mutex_.AssertHeld();
    const int first_id = graph_.size();
    TROUPE_RETURN_IF_ERROR(
        ExtendGraph(NodeList{def, packed_nodes, use_call_results}, graph_));
    return InlineAndPlace(first_id, must_fit);
  });
  if (!packed_nodes.empty()) ReturnFreedMemory();
  return status;
}

absl::Status SessionGraph::InlineAndPlace(int first_id, bool must_fit) {
  const int first_inlined = graph_.size();
  TROUPE_ASSIGN_OR_RETURN(
      CallResults results,
      InlineCalls(graph_, first_id, &devices_,
                  OpenWhatCannotFit(graph_, devices_, splitting_)));
  for (int id = first_id; id < graph_.size(); ++id) {
    Node& node = *graph_.node(id);
    Shards::Erase(node.attrs);
    if (node.role >= NodeRole::kArg && node.role <= NodeRole::kRecv) {
      MarkRefused(node, Unimplemented("only a plan may hold this op; load the "
                                      "graph as it was before partitioning"));
    }
  }
  absl::Status fits;
  bool has_requests = has_requests_;
  TROUPE_RETURN_IF_ERROR(Place(first_id, fits, has_requests));
  if (must_fit) TROUPE_RETURN_IF_ERROR(fits);
  TROUPE_RETURN_IF_ERROR(LowerCollectives(graph_, first_id, devices_));
  PlaceLargeConstants(graph_, first_id);
  call_results_.merge(results);
  is_inlined_.resize(first_inlined, false);
  is_inlined_.resize(graph_.size(), true);
  fits_.Update(
      fits);  // Only nodes that are still to be placed show the remedy.
  has_requests_ = has_requests;
  return absl::OkStatus();
}

absl::Status SessionGraph::Place(int first_id, absl::Status& fits,
                                 bool& has_requests) {
  // Without a split the stages are chosen only to say how many are needed.
  const bool asks_for_stages =
      splitting_.kernels != nullptr &&
      (splitting_.is_wanted() || MayNotFit(graph_, devices_));
  const auto choose =
      [&](const PlacementRules& rules) -> absl::StatusOr<std::vector<int>> {
    mutex_.AssertHeld();
    has_requests |=
        std::any_of(rules.device.begin() + first_id, rules.device.end(),
                    [](int device) { return device > 0; });
    TROUPE_ASSIGN_OR_RETURN(
        ChosenStages chosen,
        ChooseStages(graph_, first_id, rules, devices_, splitting_));
    fits = chosen.fits;
    if (!splitting_.is_wanted()) chosen.devices.clear();
    return std::move(chosen.devices);
  };
  TROUPE_RETURN_IF_ERROR(
      PlaceNodes(graph_, first_id, devices_, allow_soft_placement_,
                 asks_for_stages ? DeviceChooser(choose) : nullptr));
  if (!fits.ok() && MostCrowded(graph_, devices_) <= 1) fits = absl::OkStatus();
  return absl::OkStatus();
}

absl::Status SessionGraph::CheckFits() const {
  const LockGuard lock(mutex_);
  return fits_;
}

std::optional<std::string> SessionGraph::UnsplitDevice() const {
  const LockGuard lock(mutex_);
  if (splitting_.stages == 1 || has_requests_) return std::nullopt;
  return devices_[0].name;
}

std::pair<Graph, std::vector<bool>> SessionGraph::Whole() const {
  const LockGuard lock(mutex_);
  Unpack();
  return {graph_.Clone(), is_inlined_};
}

absl::StatusOr<Output> SessionGraph::Find(const std::string& tensor,
                                          absl::string_view purpose) const {
  if (const Output* result = CallResult(tensor)) return *result;
  if (const auto call = call_results_.find(TensorName::Parse(tensor).node);
      call != call_results_.end()) {
    return InvalidArgument("cannot ", purpose, " '", tensor, "': node '",
                           call->first, "' has ", call->second.size(),
                           " outputs");
  }
  return FindTensor(graph_, tensor, purpose);
}

absl::StatusOr<CallableGraph> SessionGraph::Extract(
    const pb::CallableOptions& options) const {
  const LockGuard lock(mutex_);
  Unpack();
  pb::CallableOptions resolved = options;
  std::vector<Node*> roots;
  absl::flat_hash_set<Output> fed;
  for (std::string& name : *resolved.mutable_feed()) {
    TROUPE_ASSIGN_OR_RETURN(const Output tensor, Find(name, "feed"));
    if (!fed.insert(tensor).second)
      return InvalidArgument("'", TensorName::Parse(name).ToString(),
                             "' is fed twice");
    name = tensor.name();
    roots.push_back(tensor.node);
  }
  std::vector<std::string*> fetched_as_fed;
  for (std::string& name : *resolved.mutable_fetch()) {
    TROUPE_ASSIGN_OR_RETURN(const Output tensor, Find(name, "fetch"));
    if (fed.contains(tensor)) {
      fetched_as_fed.push_back(&name);
    } else if (CallResult(name) != nullptr) {
      // Fetching from a call by its name also runs its side effects.
      resolved.add_target(std::string(TensorName::Parse(name).node));
    }
    name = tensor.name();
    roots.push_back(tensor.node);
  }
  for (const std::string& name : resolved.target()) {
    TROUPE_ASSIGN_OR_RETURN(roots.emplace_back(), FindTarget(graph_, name));
  }
  Graph graph = Take(ReachableFrom(graph_, roots));
  for (std::string* name : fetched_as_fed) {
    TROUPE_ASSIGN_OR_RETURN(const Output tensor,
                            FindTensor(graph, *name, "fetch"));
    NodeBuilder build(graph, tensor.node->name);
    *name = build
                .Value({.name = "as_fed",
                        .op = "Identity",
                        .inputs = {tensor},
                        .device = tensor.node->device})
                .name();
    TROUPE_RETURN_IF_ERROR(build.status());
  }
  TROUPE_RETURN_IF_ERROR(UseLatestCopies(graph, resolved));
  return CallableGraph{std::move(graph), std::move(resolved)};
}

}  // namespace troupe
