#include "partition/distribute/replicate/share_builder.h"

#include <algorithm>
#include <utility>

#include "runtime/graph/traversal.h"

namespace troupe {

Output ShareBuilder::Add(const char* op, std::vector<Output> inputs,
                         const std::vector<Attributes::Entry>& attrs) {
  NodeSpec spec = {.op = op, .device = inputs[0].node->device};
  spec.inputs = std::move(inputs);
  for (const auto& [name, value] : attrs) spec.attrs.Set(name, value);
  return build_.Value(std::move(spec));
}

Output ShareBuilder::AllReduce(Output term, Arithmetic combiner,
                               const PartialShape& shape) {
  AttrValue hint = AttrValue::Shape(shape);
  hint.is_list = true;
  return Add("_AllReduce", {term},
             {{"combiner", AttrValue::Int(static_cast<int>(combiner))},
              {"_output_shapes", hint}});
}

Output ShareBuilder::AllGather(Output rows, const Sharding& sharding) {
  return Add("_AllGather", {rows},
             {{"axis", AttrValue::Int(sharding.axis)},
              {"groups", AttrValue::Int(sharding.groups)}});
}

Output ShareBuilder::TakeRows(Output whole, const Sharding& sharding) {
  return Add("_TakeRows", {whole, share_},
             {{"axis", AttrValue::Int(sharding.axis)},
              {"groups", AttrValue::Int(sharding.groups)}});
}

Output ShareBuilder::ScaleSizes(Output sizes, int axis, bool to_whole) {
  return Add("_ScaleSizes", {sizes, share_},
             {{"axis", AttrValue::Int(axis)},
              {"to_whole", AttrValue::Bool(to_whole)}});
}

Output ShareBuilder::Weigh(Output value, bool inverse) {
  return Add("_Weigh", {value, share_},
             {{"inverse", AttrValue::Bool(inverse)}});
}

Output ShareBuilder::FirstTerm(Output whole) {
  return Add("_FirstTerm", {whole, share_});
}

Node* ShareBuilder::CheckRows(Node& node, int axis) {
  return Add("_CheckRows",
             {Add("Shape", {node.inputs[0]}), Add("Shape", {{&node, 0}})},
             {{"axis", AttrValue::Int(axis)},
              {"node", AttrValue::String(node.Describe())}})
      .node;
}

Output ShareBuilder::Cast(Output value, DType dtype) {
  return Add("Cast", {value}, {{"DstT", AttrValue::Type(dtype)}});
}

absl::StatusOr<std::vector<bool>> NodesOfShares(const Graph& graph) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                          TopologicalOrder(graph));
  std::vector<bool> differs(graph.size());
  // A loop's back edge may take another pass.
  for (bool changed = true; std::exchange(changed, false);) {
    for (const Node* node : order) {
      if (differs[node->id] || IsExchange(*node) ||
          node->attrs.Bool(kSameOnAllSharesAttr))
        continue;
      if (Directs(*node, Directive::kShare) ||
          node->attrs.Bool(kOwnDrawsAttr) ||
          (Directs(*node, Directive::kReadBatch) &&
           node->attrs.String("division") != kDivideNothing) ||
          std::ranges::any_of(node->inputs, [&](Output input) {
            return differs[input.node->id];
          }))
        changed = differs[node->id] = true;
    }
  }
  return differs;
}

absl::StatusOr<Output> AddShare(Graph& graph, const std::vector<Node*>& batch) {
  NodeSpec spec = {.op = "_Share", .device = batch[0]->device};
  for (Node* node : batch) {
    if (node->role == NodeRole::kRecv) spec.inputs.push_back({node, 0});
  }
  NodeBuilder build(graph, "replicas");
  const Output share = build.Value(std::move(spec));
  TROUPE_RETURN_IF_ERROR(build.status());
  return share;
}

}  // namespace troupe
