// The words in which the passes of this folder speak of a step on replicas.
//
// Every tensor keeps the meaning that it has on one machine. Its sharding says
// what each replica holds of it, and a node's division says in which shardings
// the node takes its inputs and gives its outputs. Any sharding converts to any
// other, by way of the whole if need be.
#ifndef TROUPE_PARTITION_DISTRIBUTE_SHARD_SHARDING_H_
#define TROUPE_PARTITION_DISTRIBUTE_SHARD_SHARDING_H_

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/graph/graph.h"
#include "runtime/graph/shapes/tensor_facts.h"

namespace troupe {

struct Sharding {
  enum class Kind {
    kWhole,    // All of it.
    kRows,     // Its share of `axis`.
    kPartial,  // A term; the tensor is the sum of the replicas' terms.
    kOwn,      // Its own estimate; the tensor is their mean, by the shares.
    kSizes,    // A shape, with the element `axis` scaled down to its share.
    kAny,      // A list or an optional that has no items yet.
  };

  static Sharding Whole() { return {}; }
  static Sharding Rows(int axis, int64_t groups = 1) {
    return {Kind::kRows, axis, groups};
  }
  static Sharding Partial() { return {Kind::kPartial}; }
  static Sharding Own() { return {Kind::kOwn}; }
  static Sharding Sizes(int axis) { return {Kind::kSizes, axis}; }
  static Sharding Any() { return {Kind::kAny}; }

  auto operator<=>(const Sharding&) const = default;

  bool is_whole() const { return kind == Kind::kWhole; }
  bool is_rows() const { return kind == Kind::kRows; }
  bool is_partial() const { return kind == Kind::kPartial; }
  bool is_own() const { return kind == Kind::kOwn; }
  bool is_any() const { return kind == Kind::kAny; }

  Kind kind = Kind::kWhole;
  int axis = 0;
  // The axis is this many copies of the batch, one after another, as when time
  // and batch are flattened. A replica has its share of each.
  int64_t groups = 1;
};

// What is known of one tensor of the step. Of a list or an optional, which
// cannot be converted, the shardings and facts are those of its items.
struct ShardedTensor {
  bool operator==(const ShardedTensor&) const = default;

  // Whether giving it in the sharding `wanted` takes other replicas' data.
  bool NeedsExchange(const Sharding& wanted) const;

  Sharding made;        // As its node gives it.
  Sharding held;        // As its consumers are to think of it.
  TensorFacts facts;    // On one machine, for a batch of the probe's size.
  int64_t length = -1;  // Of a list, if that is known.
  bool depends_on_batch = false;
  // It is a batch norm's own statistic, or a term of that one's gradient.
  bool of_own_statistics = false;
};

struct GraphDivision;

// How one node runs on each replica.
struct Division {
  std::vector<Sharding> inputs;
  std::vector<ShardedTensor> outputs;
  Arithmetic combiner = Arithmetic::kAdd;  // What joins two partial outputs.
  // It is linear in its one partial input, and may as well take that whole.
  bool can_follow_sum = false;
  // It computes its terms in float32, and only their sum is narrowed.
  bool is_widened = false;
  // That it keeps all the rows of input 0 follows from sizes that a run may
  // contradict, as when two feeds differ in length.
  bool must_check_rows = false;
  std::optional<Attributes> attrs;  // If they differ from the node's.
  // For an If, Case or While that works on shares, in the order of BranchesOf.
  std::vector<GraphDivision> bodies;
};

struct GraphDivision {
  const ShardedTensor& Of(Output tensor) const {
    return nodes[tensor.node->id].outputs[tensor.index];
  }

  std::vector<Division> nodes;  // By id.
};

inline bool ShardedTensor::NeedsExchange(const Sharding& wanted) const {
  const auto is_summand = [](const Sharding& sharding) {
    return sharding.is_partial() || sharding.is_own();
  };
  if (made.is_rows()) return wanted != made;
  return is_summand(made) && !(is_summand(held) && is_summand(wanted));
}

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_SHARD_SHARDING_H_
