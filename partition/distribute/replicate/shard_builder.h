#ifndef TROUPE_PARTITION_DISTRIBUTE_REPLICATE_SHARD_BUILDER_H_
#define TROUPE_PARTITION_DISTRIBUTE_REPLICATE_SHARD_BUILDER_H_

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "partition/distribute/replicate/share_builder.h"
#include "partition/place/device_name.h"
#include "runtime/graph/frames.h"
#include "runtime/graph/shapes/shape_inference.h"

namespace troupe {

// How a tensor, or the variable behind a handle, is divided.
struct Parted {
  auto operator<=>(const Parted&) const = default;

  int axis = 0;
  int64_t rows = 0;  // Of the whole, along that axis.
};

// Keeps track of which tensors of a step are divided among shards, and adds the
// nodes that convert them. Like ShareBuilder it writes the step of any one
// shard. It keeps its first error, and belongs to the thread of one pass.
class ShardBuilder {
 public:
  // What the step of all the shards makes of a node.
  enum class Role {
    kOnce,
    kAtShard,   // A copy for each shard, on the shard's device.
    kForShard,  // A copy for each shard, on the node's own device.
    kExchange,  // It joins or combines what the copies give.
  };

  // The arguments must outlive this. `shapes` are those of the undivided graph.
  ShardBuilder(Graph& graph, const DeviceSet& devices, const Frames& frames,
               const ShapeInference& shapes)
      : graph_(graph), devices_(devices), frames_(frames), shapes_(shapes) {}

  // The nodes that are added next serve `node`: they are named after it, and
  // are on its device and in its loop.
  void Serve(Node& node);

  Role RoleOf(const Node& node) const;
  void SetRole(const Node& node, Role role) { roles_[&node] = role; }

  std::optional<Parted> PartsOf(Output tensor) const;
  void SetParts(Output tensor, Parted parted) { parts_[tensor] = parted; }

  // What is known of a tensor on one machine.
  const TensorFacts& FactsOf(Output tensor) const;
  // Of the tensor, or of the variable that it is the handle of.
  const PartialShape& WholeShape(Output tensor) const;
  // Says that what is known of `original` holds for a new tensor.
  void SetOrigin(Output tensor, Output original);
  // Has the consumers of one of the graph's own tensors take another.
  void Redirect(Output tensor, Output to);
  void RedirectWaits(const Node& node, Node* to) { waits_[&node] = to; }
  void ApplyRedirections(Node& node) const;

  Output Whole(Output tensor);
  Output Rows(Output tensor, Parted parted);
  // The tensor that says which of so many rows are a shard's.
  Output ShareOf(int64_t rows);
  Output ScaleSizes(Output sizes, Parted parted, bool to_whole);
  // The combination of all shards' terms, or their mean by rows.
  Output Combine(Output term, Arithmetic combiner);
  Output Mean(Output own, int64_t rows);

  Node* Add(Role role, const char* op, std::vector<Output> inputs,
            const std::vector<Attributes::Entry>& attrs = {});
  Output Value(Role role, const char* op, std::vector<Output> inputs,
               const std::vector<Attributes::Entry>& attrs = {}) {
    return {Add(role, op, std::move(inputs), attrs), 0};
  }
  // A node without inputs, which this keeps in the served node's loop.
  Output Source(Role role, const char* op,
                const std::vector<Attributes::Entry>& attrs);

  void Fail(const absl::Status& error) { status_.Update(error); }
  const absl::Status& status() const { return status_; }

 private:
  Graph& graph_;
  const DeviceSet& devices_;
  const Frames& frames_;
  const ShapeInference& shapes_;
  Node* served_ = nullptr;
  Node* anchor_ = nullptr;  // In the served node's loop, if it is in one.
  absl::flat_hash_map<const Node*, Role> roles_;
  absl::flat_hash_map<Output, Parted> parts_;
  absl::flat_hash_map<Output, Output> redirections_;
  absl::flat_hash_map<Output, Output> originals_;
  absl::flat_hash_map<const Node*, Node*> waits_;
  absl::flat_hash_map<Output, Output> wholes_;
  absl::flat_hash_map<std::tuple<Output, int, int64_t>, Output> rows_;
  std::map<int64_t, Output> shares_;  // Those outside loops, by rows.
  absl::Status status_;
  Node stand_in_;
};

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_REPLICATE_SHARD_BUILDER_H_
