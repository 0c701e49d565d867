#include "partition/distribute/replicate/divide_batch.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "partition/distribute/replicate/copy_nodes.h"
#include "partition/distribute/replicate/share_builder.h"
#include "partition/distribute/shard/effects.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

// Adds an `_Arg`, or a `_Retval` of `inputs`, after the body's others.
absl::Status AddSharePort(Graph& graph, std::vector<Node*>& ports,
                          std::vector<Output> inputs) {
  NodeSpec spec = {.name = graph.UniqueName("share"),
                   .op = inputs.empty() ? "_Arg" : "_Retval",
                   .inputs = std::move(inputs)};
  spec.attrs.Set("T", AttrValue::Type(DType::kInt64));
  spec.attrs.Set("index", AttrValue::Int(std::ssize(ports)));
  TROUPE_ASSIGN_OR_RETURN(ports.emplace_back(), graph.AddNode(std::move(spec)));
  return absl::OkStatus();
}

class Divider {
 public:
  Divider(Graph& graph, NestedFunctions& functions,
          const GraphDivision& division, Output share)
      : graph_(graph),
        functions_(functions),
        division_(division),
        size_(static_cast<int>(division.nodes.size())),
        build_(graph, share) {
    for (int id = 0; id < size_; ++id)
      inputs_.push_back(graph.node(id)->inputs);
  }

  absl::Status Run() {
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                            TopologicalOrder(graph_));
    const std::vector<std::vector<Consumer>> consumers = ConsumersOf(graph_);
    for (Node* node : order) {
      if (consumers[node->id].empty() || node->role == NodeRole::kArg)
        roots_.push_back(node);
      if (node->id < size_) TROUPE_RETURN_IF_ERROR(Rewrite(*node));
    }
    TROUPE_RETURN_IF_ERROR(build_.nodes().status());
    graph_.Retain(ReachableFrom(graph_, roots_));
    return absl::OkStatus();
  }

 private:
  absl::Status Rewrite(Node& node) {
    const Division& division = division_.nodes[node.id];
    for (size_t i = 0; i < node.inputs.size(); ++i)
      node.inputs[i] = Convert(node.inputs[i], division.inputs[i]);
    TROUPE_RETURN_IF_ERROR(build_.nodes().status());
    if (division.attrs) node.attrs = *division.attrs;
    // A loop that gives rows with its bodies as they are runs over the rows.
    const bool may_draw =
        DrawsRandom(node) || (IsWhile(node) && division.bodies.empty());
    if (may_draw &&
        std::ranges::any_of(division.outputs, [](const ShardedTensor& output) {
          return output.made.is_rows();
        }))
      node.attrs.Set(kOwnDrawsAttr, AttrValue::Bool(true));
    if (std::ranges::all_of(division.inputs, &Sharding::is_whole) &&
        std::ranges::all_of(division.outputs, [](const ShardedTensor& output) {
          return output.made.is_whole();
        }))
      node.attrs.Set(kSameOnAllSharesAttr, AttrValue::Bool(true));
    if (division.must_check_rows)
      roots_.push_back(build_.CheckRows(node, division.inputs[0].axis));
    if (division.is_widened) return Widen(node);
    return division.bodies.empty() ? absl::OkStatus()
                                   : DivideBodies(node, division);
  }

  absl::Status Widen(Node& node) {
    const DType narrow = narrow_types_[&node] = node.output_types[0].dtype;
    std::vector<Output> inputs = node.inputs;
    for (Output& input : inputs) {
      if (input.type().dtype == narrow)
        input = build_.Cast(input, DType::kFloat);
    }
    TROUPE_RETURN_IF_ERROR(build_.nodes().status());
    Attributes attrs = node.attrs;
    for (const auto& [name, value] : node.attrs.entries()) {
      if (value.kind == AttrKind::kType && node.attrs.Type(name) == narrow)
        attrs.Set(name, AttrValue::Type(DType::kFloat));
    }
    return graph_.Replace(&node, node.op, std::move(inputs), std::move(attrs));
  }

  // Each body gets the share as its last argument.
  absl::Status DivideBodies(Node& node, const Division& division) {
    std::vector<FunctionRef> branches = BranchesOf(node);
    for (size_t i = 0; i < branches.size(); ++i) {
      FunctionBody body = CloneBody(functions_.bodies().at(branches[i].name));
      TROUPE_RETURN_IF_ERROR(AddSharePort(body.graph, body.args, {}));
      const Output share = {body.args.back(), 0};
      if (IsWhile(node) && i == 1)
        TROUPE_RETURN_IF_ERROR(AddSharePort(body.graph, body.results, {share}));
      TROUPE_RETURN_IF_ERROR(
          Divider(body.graph, functions_, division.bodies[i], share).Run());
      branches[i] = {
          functions_.Add(branches[i].name + "/divided", std::move(body))};
    }
    Attributes attrs = WithBranches(node, branches);
    for (const char* stale : {"T", "Tin", "output_shapes", "_output_shapes"})
      attrs.Erase(stale);
    std::vector<Output> inputs = node.inputs;
    inputs.push_back(build_.share());
    return graph_.Replace(&node, node.op, std::move(inputs), std::move(attrs));
  }

  // `tensor` is one of the original graph's.
  Output Convert(Output tensor, const Sharding& wanted) {
    const ShardedTensor& known = division_.Of(tensor);
    const bool must_be_summed =
        known.made.is_partial() && known.made != known.held;
    if (known.made.is_any() || (known.made == wanted && !must_be_summed))
      return tensor;
    const auto key = std::tuple(tensor.node->id, tensor.index, wanted);
    if (const auto found = converted_.find(key); found != converted_.end())
      return found->second;
    const Output result =
        wanted.is_whole() ? MakeWhole(tensor) : MakeShare(tensor, wanted);
    return converted_[key] = result;
  }

  Output MakeShare(Output tensor, const Sharding& wanted) {
    const ShardedTensor& known = division_.Of(tensor);
    if ((known.made.is_own() || known.made.is_partial()) &&
        !known.NeedsExchange(wanted))
      return build_.Weigh(tensor, /*inverse=*/wanted.is_own());
    const Output whole = Convert(tensor, Sharding::Whole());
    if (wanted.is_rows()) return build_.TakeRows(whole, wanted);
    if (wanted.is_partial()) return build_.FirstTerm(whole);
    if (wanted.is_own()) return whole;
    return build_.ScaleSizes(whole, wanted.axis, /*to_whole=*/false);
  }

  Output MakeWhole(Output tensor) {
    const Node& node = *tensor.node;
    const Division& division = division_.nodes[node.id];
    const ShardedTensor& known = division_.Of(tensor);
    if (known.made.is_rows()) return build_.AllGather(tensor, known.made);
    if (known.made.kind == Sharding::Kind::kSizes)
      return build_.ScaleSizes(tensor, known.made.axis, /*to_whole=*/true);
    if (known.made.is_partial() && division.can_follow_sum)
      return ComputeAfterSum(node);
    const Output sum =
        build_.AllReduce(known.made.is_own() ? build_.Weigh(tensor) : tensor,
                         division.combiner, known.facts.shape);
    return division.is_widened ? build_.Cast(sum, narrow_types_.at(&node))
                               : sum;
  }

  // Then all that is made of one sum shares one exchange.
  Output ComputeAfterSum(const Node& node) {
    NodeSpec spec = {.op = node.op,
                     .attrs = node.attrs,
                     .device = node.device,
                     .control_inputs = node.control_inputs};
    spec.attrs.Set(kSameOnAllSharesAttr, AttrValue::Bool(true));
    for (const Output& input : inputs_[node.id])
      spec.inputs.push_back(Convert(input, Sharding::Whole()));
    return build_.nodes().Value(std::move(spec));
  }

  Graph& graph_;
  NestedFunctions& functions_;
  const GraphDivision& division_;
  const int size_;  // Nodes from this id on are new.
  ShareBuilder build_;
  std::vector<Node*> roots_;
  std::vector<std::vector<Output>> inputs_;  // By node id, as they were.
  std::map<std::tuple<int, int, Sharding>, Output> converted_;
  absl::flat_hash_map<const Node*, DType> narrow_types_;
};

}  // namespace

absl::Status DivideBatch(Graph& graph, NestedFunctions& functions,
                         const std::vector<Node*>& batch,
                         const GraphDivision& division) {
  TROUPE_ASSIGN_OR_RETURN(const Output share, AddShare(graph, batch));
  TROUPE_RETURN_IF_ERROR(Divider(graph, functions, division, share).Run());
  functions.RetainFor(graph);
  return absl::OkStatus();
}

}  // namespace troupe
