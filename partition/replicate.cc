#include "partition/replicate.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "partition/collectives.h"
#include "partition/replicate_analysis.h"
#include "runtime/graph/shapes/shape_inference.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

using Kind = Exchange::Kind;

// Smaller gradients are packed together until they reach this size. Larger ones
// travel as they are, which saves a copy.
constexpr int64_t kBucketBytes = int64_t{256} << 10;

struct Bucket {
  std::vector<Exchange> exchanges;
  int64_t bytes = 0;
};

std::vector<Bucket> MakeBuckets(const Graph& graph,
                                const std::vector<Exchange>& exchanges) {
  ShapeInference shapes(graph, {.trust_hints = true});
  shapes.Update().IgnoreError();
  std::vector<Bucket> buckets;
  std::map<std::tuple<int, DType, std::string>, size_t> open;
  for (const Exchange& exchange : exchanges) {
    const Node& consumer = *exchange.consumer;
    const DType dtype = exchange.source().type().dtype;
    const PartialShape& shape = shapes.ShapeOf(exchange.source());
    const PartialShape& hint =
        consumer.op == "Identity"
            ? shapes.ShapeOf({exchange.consumer, 0})
            : shapes.FactsOf(consumer.inputs[0]).variable_shape;
    const int64_t bytes =
        EstimateBytes(dtype, shape.IsFullyKnown() ? shape : hint);
    size_t index = buckets.size();
    if (exchange.kind == Kind::kMean && exchange.round &&
        bytes < kBucketBytes) {
      size_t& last =
          open.try_emplace({*exchange.round, dtype, consumer.device}, index)
              .first->second;
      if (last < index && buckets[last].bytes >= kBucketBytes) last = index;
      index = last;
    }
    if (index == buckets.size()) buckets.emplace_back();
    buckets[index].exchanges.push_back(exchange);
    buckets[index].bytes += bytes;
  }
  return buckets;
}

bool HasEffect(const Node& node) {
  return ChangesResource(node) ||
         (node.schema != nullptr && node.schema->is_stateful &&
          node.output_types.empty());
}

class Replicator {
 public:
  Replicator(Graph& graph, const DeviceSet& devices,
             const Replication& replication, ReplicaAnalysis analysis)
      : graph_(graph),
        devices_(devices),
        replicas_(replication.replicas),
        devices_each_(replication.devices_each),
        size_(graph.size()),
        analysis_(std::move(analysis)),
        build_(graph, "replicas"),
        copies_(replicas_) {}

  absl::Status Run() {
    const std::vector<Bucket> buckets =
        MakeBuckets(graph_, analysis_.exchanges);
    std::vector<Node*> deduplicated;
    for (const Exchange& exchange : analysis_.exchanges) {
      if (exchange.kind == Kind::kRows &&
          exchange.source().node->op == "Unique" &&
          InputNamed(*exchange.consumer, "grad"))
        deduplicated.push_back(exchange.consumer);
    }
    for (int replica = 0; replica < replicas_; ++replica)
      TROUPE_RETURN_IF_ERROR(Copy(replica));
    if (analysis_.trains) {
      ShareOutBatch();
      for (int id = 0; id < size_; ++id) {
        if (analysis_.differs[id]) SeparateSeeds(*graph_.node(id));
      }
      for (size_t i = 0; i < buckets.size(); ++i)
        TROUPE_RETURN_IF_ERROR(
            Connect(buckets[i], absl::StrCat("all_reduce_", i)));
      for (Node* apply : deduplicated) Deduplicate(*apply);
    }
    TROUPE_RETURN_IF_ERROR(build_.status());
    std::vector<Node*> roots = copies_[0];
    for (int replica = 1; replica < replicas_; ++replica)
      std::ranges::copy_if(copies_[replica], std::back_inserter(roots),
                           [](const Node* node) { return HasEffect(*node); });
    graph_.Retain(ReachableFrom(graph_, roots));
    return absl::OkStatus();
  }

 private:
  Node& CopyOf(const Node& node, int replica) const {
    return *copies_[replica][node.id];
  }

  absl::Status Copy(int replica) {
    const std::string prefix = absl::StrCat("replica_", replica, "/");
    for (int id = 0; id < size_; ++id) {
      Node* node = graph_.node(id);
      Node*& copy = copies_[replica].emplace_back(node);
      if (replica == 0 || analysis_.shared[id]) continue;
      const int device = devices_.IndexOf(node->device).value_or(0);
      if (device >= devices_each_)
        return InvalidArgument(
            node->Describe(), " is on ", node->device,
            ", but the graph of a replica may use only the first ",
            devices_each_, " of the session's devices");
      Attributes attrs = node->attrs;
      if (node->role == NodeRole::kEnter)
        attrs.Set("frame_name",
                  AttrValue::String(prefix + attrs.String("frame_name")));
      TROUPE_ASSIGN_OR_RETURN(
          copy,
          graph_.AddUnconnectedNode(
              {.name = graph_.UniqueName(prefix + node->name),
               .op = node->op,
               .attrs = std::move(attrs),
               .device = devices_[replica * devices_each_ + device].name}));
      copy->output_types = node->output_types;
    }
    for (int id = 0; replica > 0 && id < size_; ++id) {
      if (analysis_.shared[id]) continue;
      const Node& node = *graph_.node(id);
      Node& copy = CopyOf(node, replica);
      for (const Output& input : node.inputs)
        copy.inputs.push_back({&CopyOf(*input.node, replica), input.index});
      for (const Node* source : node.control_inputs)
        copy.control_inputs.push_back(&CopyOf(*source, replica));
    }
    return absl::OkStatus();
  }

  // Sets `shares_`, gives each replica its rows and merges the fetches.
  void ShareOutBatch() {
    const auto consumers = ConsumersOf(graph_);
    int64_t batch_size = replicas_;
    std::vector<Node*> feeds;
    for (int id = 0; id < size_; ++id) {
      Node& node = *graph_.node(id);
      if (!analysis_.differs[id]) continue;
      if (node.role == NodeRole::kRecv) feeds.push_back(&node);
      if (node.op != "_ReadBatch") continue;
      batch_size = std::max<int64_t>(node.attrs.Int("batch_size"), replicas_);
      Shape shape = node.attrs.Shape("shape").dims();
      for (int replica = 0; replica < replicas_ && !shape.empty(); ++replica) {
        shape[0] =
            FirstRow(batch_size, replica + 1) - FirstRow(batch_size, replica);
        CopyOf(node, replica)
            .attrs.Set("shape", AttrValue::Shape(PartialShape(shape)));
        CopyOf(node, replica)
            .attrs.Set("first_row",
                       AttrValue::Int(FirstRow(batch_size, replica)));
      }
    }
    std::vector<double> shares(replicas_);
    for (int replica = 0; replica < replicas_; ++replica)
      shares[replica] = static_cast<double>(FirstRow(batch_size, replica + 1) -
                                            FirstRow(batch_size, replica)) /
                        static_cast<double>(batch_size);
    shares_ = build_.Constant(Tensor::Vector(shares), {}, devices_[0].name);

    // The last feed sets the shares, and one of unknown rank may be a scalar.
    std::ranges::stable_sort(feeds, {}, [](const Node* feed) {
      return feed->attrs.Shape("_shape").has_rank();
    });
    for (Node* feed : feeds) SplitFeed(*feed, consumers[feed->id]);
    for (int id = 0; id < size_; ++id) {
      Node& fetch = *graph_.node(id);
      if (fetch.role != NodeRole::kSend || !analysis_.differs[id]) continue;
      const Output value = fetch.inputs[0];
      if (value.node->id >= size_) continue;
      std::vector<Output> inputs(replicas_ + 1, shares_);
      for (int replica = 0; replica < replicas_; ++replica)
        inputs[replica] = {&CopyOf(*value.node, replica), value.index};
      fetch.inputs[0] = build_.Value({.op = "_MergeOutputs",
                                      .inputs = std::move(inputs),
                                      .device = fetch.device});
    }
  }

  int64_t FirstRow(int64_t batch_size, int replica) const {
    return batch_size / replicas_ * replica +
           std::min<int64_t>(batch_size % replicas_, replica);
  }

  void SplitFeed(Node& feed, const std::vector<Consumer>& consumers) {
    Attributes attrs;
    attrs.Set("N", AttrValue::Int(replicas_));
    Node* split = build_.Add({.op = "_SplitBatch",
                              .inputs = {{&feed, 0}},
                              .attrs = attrs,
                              .device = feed.device});
    shares_ = {split, replicas_};
    for (const auto& [consumer, input] : consumers) {
      if (consumer->id >= size_ || input == Consumer::kControl ||
          analysis_.shared[consumer->id])
        continue;
      for (int replica = 0; replica < replicas_; ++replica)
        CopyOf(*consumer, replica).inputs[input] = {split, replica};
    }
  }

  void SeparateSeeds(const Node& node) {
    const std::optional<int> input = SeedInput(node);
    for (int replica = 1; input && replica < replicas_; ++replica) {
      Node& copy = CopyOf(node, replica);
      Output& seed = copy.inputs[*input];
      const auto salt = static_cast<int32_t>((replica * 0x9e3779b9U) >> 1);
      const DType dtype = seed.type().dtype;
      const Tensor mask = ElementSize(dtype) == sizeof(int32_t)
                              ? Tensor::Scalar(salt)
                              : Tensor::Scalar<int64_t>(salt);
      seed = build_.Value(
          {.name = "own_seed",
           .op = "BitwiseXor",
           .inputs = {seed, build_.Constant(mask.Reinterpreted(dtype, {}),
                                            {seed.node}, copy.device)},
           .device = copy.device});
    }
  }

  Output WeightedSum(NodeBuilder& build, const std::string& device,
                     const std::vector<Term>& terms) const {
    NodeSpec spec = {.name = "sum", .op = "_WeightedSum", .device = device};
    std::vector<int64_t> replicas;
    for (const Term& term : terms) {
      spec.inputs.push_back(term.value);
      replicas.push_back(term.member);
    }
    spec.inputs.push_back(shares_);
    spec.attrs.Set("replicas", AttrValue::Ints(std::move(replicas)));
    return build.Value(std::move(spec));
  }

  std::vector<Output> Combine(NodeBuilder& build, const Bucket& bucket,
                              const std::vector<std::string>& devices,
                              std::vector<Output> values) const {
    const Kind kind = bucket.exchanges[0].kind;
    if (kind == Kind::kMean)
      return AllReduce(build, devices, values, bucket.bytes,
                       [&](int replica, const std::vector<Term>& terms) {
                         return WeightedSum(build, devices[replica], terms);
                       });
    for (int replica = 0; kind == Kind::kWeightedRows && replica < replicas_;
         ++replica)
      values[replica] =
          WeightedSum(build, devices[replica], {{values[replica], replica}});
    std::vector<Output> results(replicas_, values[0]);
    for (int replica = 0; kind != Kind::kFirst && replica < replicas_;
         ++replica)
      results[replica] = kind == Kind::kSum
                             ? build.Value({.op = "AddN",
                                            .inputs = values,
                                            .device = devices[replica]})
                             : Gather(build, devices[replica], values);
    return results;
  }

  absl::Status Connect(const Bucket& bucket, const std::string& name) {
    NodeBuilder build(graph_, name);
    const bool is_packed = bucket.exchanges.size() > 1;
    std::vector<std::string> devices;
    std::vector<std::vector<Output>> sources(replicas_);
    std::vector<Output> values;
    for (int replica = 0; replica < replicas_; ++replica) {
      devices.push_back(CopyOf(*bucket.exchanges[0].consumer, replica).device);
      for (const Exchange& exchange : bucket.exchanges)
        sources[replica].push_back(
            CopyOf(*exchange.consumer, replica).inputs[exchange.input]);
      values.push_back(
          build.Value({.name = absl::StrCat("of_replica_", replica),
                       .op = is_packed ? "_PackBucket" : "Identity",
                       .inputs = sources[replica],
                       .device = devices[replica]}));
    }
    const std::vector<Output> results =
        Combine(build, bucket, devices, std::move(values));
    for (int replica = 0; replica < replicas_; ++replica) {
      Output next = results[replica];
      if (is_packed) {
        sources[replica].insert(sources[replica].begin(), next);
        next = build.Value({.op = "_UnpackBucket",
                            .inputs = sources[replica],
                            .device = devices[replica]});
      }
      for (const Exchange& exchange : bucket.exchanges) {
        CopyOf(*exchange.consumer, replica).inputs[exchange.input] = next;
        ++next.index;
      }
    }
    return build.status();
  }

  // An optimizer that summed the rows of equal indices must still see each
  // index once.
  void Deduplicate(const Node& apply) {
    for (int replica = 0; replica < replicas_; ++replica) {
      Node& copy = CopyOf(apply, replica);
      Output& indices = copy.inputs[*InputNamed(apply, "indices")];
      Output& rows = copy.inputs[*InputNamed(apply, "grad")];
      indices = build_.Value(
          {.op = "Unique", .inputs = {indices}, .device = copy.device});
      const Output count = build_.Value(
          {.op = "Size", .inputs = {indices}, .device = copy.device});
      rows = build_.Value({.op = "UnsortedSegmentSum",
                           .inputs = {rows, {indices.node, 1}, count},
                           .device = copy.device});
    }
  }

  Graph& graph_;
  const DeviceSet& devices_;
  const int replicas_;
  const int devices_each_;
  const int size_;  // Nodes below this id are replica 0's.
  const ReplicaAnalysis analysis_;
  NodeBuilder build_;
  std::vector<std::vector<Node*>> copies_;  // By replica and id.
  Output shares_;  // Each replica's fraction of the batch.
};

}  // namespace

absl::StatusOr<bool> Replicate(Graph& graph, const DeviceSet& devices,
                               const Replication& replication) {
  const int64_t needed =
      int64_t{replication.replicas} * replication.devices_each;
  if (needed > devices.size())
    return InvalidArgument(replication.replicas, " replicas need ", needed,
                           " workers, but the cluster has ", devices.size());
  TROUPE_ASSIGN_OR_RETURN(ReplicaAnalysis analysis, ReplicaAnalysis::Of(graph));
  const bool trains = analysis.trains;
  if (trains || std::ranges::any_of(graph.nodes(), [](const auto& node) {
        return ChangesResource(*node);
      }))
    TROUPE_RETURN_IF_ERROR(
        Replicator(graph, devices, replication, std::move(analysis)).Run());
  return trains;
}

void SeedRandomOps(Graph& graph, std::optional<int64_t> seed,
                   bool own_streams) {
  for (const auto& node : graph.nodes()) {
    if (!IsStatefulRandom(*node)) continue;
    const bool takes_seed =
        seed && node->attrs.Int("seed") == 0 && node->attrs.Int("seed2") == 0;
    if (takes_seed) {
      node->attrs.Set("seed", AttrValue::Int(*seed));
      node->attrs.Set("seed2", AttrValue::Int(1));  // Two zeros mean no seed.
    }
    if (takes_seed || own_streams)
      node->attrs.Set("_seed_by_name", AttrValue::Bool(true));
  }
}

}  // namespace troupe
