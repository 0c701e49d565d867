#ifndef TROUPE_PARTITION_SESSION_GRAPH_H_
#define TROUPE_PARTITION_SESSION_GRAPH_H_

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "partition/distribute/stage/split.h"
#include "partition/rewrite/inline_calls.h"
#include "proto/plan.pb.h"
#include "runtime/core/mutex.h"
#include "runtime/graph/packed_graph.h"

namespace troupe {
namespace pb {
class AddGradientsReply;
class AddGradientsRequest;
}  // namespace pb

// The part of a session's graph that one callable may need.
struct CallableGraph {
  Graph graph;
  // The caller's options in terms of `graph`: the results of inlined calls by
  // their new names, and no tensor both fed and fetched.
  pb::CallableOptions options;
};

// A session's graph, with its calls inlined and every node placed. Placement
// comes before pruning, so that every callable finds a variable on the same
// device. Thread-safe.
class SessionGraph {
 public:
  // `ops` must outlive this and all that is extracted from it.
  SessionGraph(const OpRegistry& ops, DeviceSet devices,
               bool allow_soft_placement, const Splitting& splitting = {})
      : devices_(std::move(devices)),
        allow_soft_placement_(allow_soft_placement),
        splitting_(splitting),
        graph_(ops) {}

  const DeviceSet& devices() const { return devices_; }

  // Imports, inlines and places the nodes of `def`. A failure changes nothing.
  // If all its variables are to get values, say that it `must_fit` the devices.
  // `packed_nodes` are more of them, as in runtime/graph/codec/node_list.h.
  absl::Status Extend(pb::GraphDef def, bool must_fit = false,
                      absl::string_view packed_nodes = {});

  // Adds and places the nodes of gradients. A failure changes nothing.
  absl::StatusOr<pb::AddGradientsReply> AddGradients(
      const pb::AddGradientsRequest& request);

  // An error with its remedy if the variables do not all fit.
  absl::Status CheckFits() const;

  // The device of every node but for the split, if that is the same for all.
  std::optional<std::string> UnsplitDevice() const;

  absl::StatusOr<CallableGraph> Extract(
      const pb::CallableOptions& options) const;

  // A copy of every node, and by id whether it came from inlining a call.
  std::pair<Graph, std::vector<bool>> Whole() const;

 private:
  // A callable that needs most of a large graph takes the nodes themselves, and
  // leaves the session's graph packed until it is next used.
  Graph Take(const std::vector<bool>& needed) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Unpack() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Status InlineAndPlace(int first_id, bool must_fit)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Gives what CheckFits is to say, and whether a node asks for a later device.
  absl::Status Place(int first_id, absl::Status& fits, bool& has_requests)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  const Output* CallResult(absl::string_view tensor) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Output> Find(const std::string& tensor,
                              absl::string_view purpose) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<std::vector<Output>> FindAll(
      const google::protobuf::RepeatedPtrField<std::string>& tensors,
      absl::string_view purpose) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const DeviceSet devices_;
  const bool allow_soft_placement_;
  const Splitting splitting_;
  mutable Mutex mutex_;
  mutable Graph graph_ ABSL_GUARDED_BY(mutex_);
  mutable CallResults call_results_ ABSL_GUARDED_BY(mutex_);
  // While this is set, `graph_` is empty and `call_results_` has no nodes.
  mutable std::optional<PackedGraph> packed_ ABSL_GUARDED_BY(mutex_);
  // The ids of those nodes, in the map's order.
  mutable std::vector<int> ids_of_results_ ABSL_GUARDED_BY(mutex_);
  std::vector<bool> is_inlined_ ABSL_GUARDED_BY(mutex_);
  absl::Status fits_ ABSL_GUARDED_BY(mutex_);
  bool has_requests_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace troupe

#endif  // TROUPE_PARTITION_SESSION_GRAPH_H_
