#include "partition/distribute/replicate/average_steps.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "partition/distribute/replicate/share_builder.h"
#include "partition/distribute/shard/effects.h"
#include "runtime/graph/frames.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

bool HasMean(DType dtype) {
  return IsFloating(dtype) || dtype == DType::kComplex64 ||
         dtype == DType::kComplex128;
}

constexpr char kFixedRowsRemedy[] =
    "; export the model with a batch dimension of None, or set replicas: 1";

bool Accumulates(const Node& node) {
  return node.traits().writes == Writes::kSum || AppliesGradient(node);
}

class Averager {
 public:
  Averager(Graph& graph, const NestedFunctions& functions, Output share)
      : graph_(graph),
        functions_(functions),
        build_(graph, share),
        differs_(graph.size()) {}

  absl::Status Run(const std::vector<Node*>& batch) {
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                            TopologicalOrder(graph_));
    TROUPE_ASSIGN_OR_RETURN(const Frames frames, Frames::Of(graph_));
    TROUPE_RETURN_IF_ERROR(FindDifferences(order, batch));
    Node* last_mark = nullptr;
    for (int id = 0; id < std::ssize(differs_); ++id) {
      Node& node = *graph_.node(id);
      const int size = graph_.size();
      if (IsGradientMark(node)) {
        AverageMark(node, std::exchange(last_mark, &node));
      } else if (WritesVariable(node)) {
        TROUPE_RETURN_IF_ERROR(AverageWrite(node));
      } else if (node.role == NodeRole::kSend && differs_[id]) {
        AverageFetch(node);
      }
      if ((differs_[id] && KeepsOwnValues(node)) ||
          (graph_.size() > size && frames.of_node[id] != Frames::kRoot))
        return Unimplemented(node.Describe(), " would differ between replicas",
                             kFixedRowsRemedy);
    }
    return build_.nodes().status();
  }

 private:
  bool Differs(Output value) const {
    return value.node->id < std::ssize(differs_) && differs_[value.node->id];
  }

  // Whether it stores what it is given where that cannot be averaged.
  bool KeepsOwnValues(const Node& node) const {
    const auto stores = [](const Node& inner) {
      return inner.traits().writes != Writes::kNothing;
    };
    for (const std::string& body : functions_.NeededBy(node)) {
      for (const auto& inner : functions_.bodies().at(body).graph.nodes()) {
        if (stores(*inner)) return true;
      }
    }
    return stores(node);
  }

  // Random numbers that shape the gradients, as dropout's do, are each
  // replica's own.
  absl::Status FindDifferences(const std::vector<Node*>& order,
                               const std::vector<Node*>& batch) {
    std::vector<Node*> gradients;
    for (const auto is_gradient : {IsGradientMark, AppliesGradient}) {
      if (!gradients.empty()) break;
      std::ranges::copy_if(
          order, std::back_inserter(gradients),
          [&](const Node* node) { return is_gradient(*node); });
    }
    if (gradients.empty())
      return InvalidArgument(
          "the model has no gradients that replicas can average: no Apply* op, "
          "and no Identity in the name scope 'troupe_all_reduce'",
          kFixedRowsRemedy);
    const std::vector<bool> before_gradients = ReachableFrom(graph_, gradients);
    for (const Node* node : batch) differs_[node->id] = true;
    // A loop's back edge may take another pass.
    for (bool changed = true; std::exchange(changed, false);) {
      for (Node* node : order) {
        if (differs_[node->id] || IsGradientMark(*node) ||
            WritesVariable(*node))
          continue;
        const bool is_random = DrawsRandom(*node);
        if (!(is_random && before_gradients[node->id]) &&
            std::ranges::none_of(node->inputs,
                                 [&](Output input) { return Differs(input); }))
          continue;
        changed = differs_[node->id] = true;
        if (is_random) node->attrs.Set(kOwnDrawsAttr, AttrValue::Bool(true));
      }
    }
    return absl::OkStatus();
  }

  Output Mean(Output value) { return build_.AllReduce(build_.Weigh(value)); }
  Output First(Output value) {
    return build_.AllReduce(build_.FirstTerm(value));
  }
  Output Joined(Output rows) {
    return build_.AllGather(rows, Sharding::Rows(0));
  }

  // tf.identity of a sparse gradient marks its values and then its indices.
  void AverageMark(Node& mark, Node* before) {
    Output& value = mark.inputs[0];
    const Output own = own_values_[&mark] = value;
    if (!Differs(own)) return;
    if (HasMean(own.type().dtype)) {
      value = Mean(own);
    } else if (before != nullptr && HasMean(before->input_types[0].dtype)) {
      before->inputs[0] = Joined(build_.Weigh(own_values_.at(before)));
      value = Joined(own);
    } else {
      value = First(own);
    }
  }

  absl::Status AverageWrite(Node& node) {
    const std::optional<int> indices = node.InputNamed("indices");
    std::optional<int> rows;
    if (indices && Differs(node.inputs[*indices])) {
      rows = node.InputNamed(AppliesGradient(node) ? "grad" : "updates");
      if (!rows || !Differs(node.inputs[*rows]))
        return InvalidArgument(
            node.Describe(),
            " gets the same values but other indices on each replica; pass the "
            "whole IndexedSlices through tf.identity, and not only its values");
    }
    const bool sees_each_index_once =
        rows && AppliesGradient(node) &&
        node.inputs[*indices].node->traits().deduplicates;
    for (int input = 1; input < std::ssize(node.inputs); ++input) {
      Output& value = node.inputs[input];
      if (!Differs(value)) continue;
      const bool is_float = HasMean(value.type().dtype);
      if (input == indices || input == rows) {
        value =
            Joined(is_float && Accumulates(node) ? build_.Weigh(value) : value);
      } else if (is_float) {
        value = Mean(value);
      } else {
        value = Accumulates(node) && !AppliesGradient(node)
                    ? build_.AllReduce(value)
                    : First(value);
      }
    }
    if (sees_each_index_once)
      SumEqualIndices(node.inputs[*indices], node.inputs[*rows], node.device);
    return absl::OkStatus();
  }

  void SumEqualIndices(Output& indices, Output& rows,
                       const std::string& device) {
    NodeBuilder& build = build_.nodes();
    indices =
        build.Value({.op = "Unique", .inputs = {indices}, .device = device});
    const Output count =
        build.Value({.op = "Size", .inputs = {indices}, .device = device});
    rows = build.Value({.op = "UnsortedSegmentSum",
                        .inputs = {rows, {indices.node, 1}, count},
                        .device = device});
  }

  void AverageFetch(Node& fetch) {
    Output& value = fetch.inputs[0];
    const DType dtype = value.type().dtype;
    if (HasMean(dtype)) value = Mean(value);
    if (!IsInteger(dtype)) return;
    value =
        build_.Cast(build_.nodes().Value(
                        {.op = "Round",
                         .inputs = {Mean(build_.Cast(value, DType::kDouble))},
                         .device = fetch.device}),
                    dtype);
  }

  Graph& graph_;
  const NestedFunctions& functions_;
  ShareBuilder build_;
  std::vector<bool> differs_;  // By id: whether its outputs do.
  absl::flat_hash_map<const Node*, Output> own_values_;  // By mark.
};

}  // namespace

absl::Status AverageSteps(Graph& graph, const NestedFunctions& functions,
                          const std::vector<Node*>& batch) {
  TROUPE_ASSIGN_OR_RETURN(const Output share, AddShare(graph, batch));
  return Averager(graph, functions, share).Run(batch);
}

}  // namespace troupe
