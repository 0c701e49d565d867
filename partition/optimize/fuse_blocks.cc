#include "partition/optimize/fuse_blocks.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "partition/rewrite/pattern.h"
#include "runtime/graph/ops/rules_by_op.h"
#include "runtime/graph/shapes/shape_inference.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

bool IsFusedConvolution(const Node& node) {
  static const auto* const kOps = new RulesByOp<bool>{{"_FusedConv", true}};
  return kOps->Find(node.op) && node.output_types[0].dtype == DType::kFloat;
}

class BlockFuser {
 public:
  // Declared shapes are believed, since the kernels check them.
  explicit BlockFuser(Graph& graph)
      : graph_(graph),
        consumers_(ConsumersOf(graph)),
        shapes_(graph, {.trust_hints = true}) {
    shapes_.Update().IgnoreError();
  }

  absl::Status Run() {
    for (const auto& node : graph_.nodes()) {
      if (IsDepthwise(*node)) TROUPE_RETURN_IF_ERROR(MakeBlock(*node));
    }
    for (const auto& node : graph_.nodes()) {
      if (IsPointwise(*node)) TROUPE_RETURN_IF_ERROR(TakeGate(*node));
    }
    return absl::OkStatus();
  }

 private:
  // Whether the tensor has four axes, of which these have the size 1.
  bool HasUnitAxes(Output tensor, std::initializer_list<int> axes) const {
    const PartialShape& shape = shapes_.ShapeOf(tensor);
    return shape.rank() == 4 && std::ranges::all_of(axes, [&](int axis) {
             return shape.dims()[axis] == 1;
           });
  }

  bool IsDepthwise(const Node& node) const {
    return IsFusedConvolution(node) && node.attrs.Bool("depthwise") &&
           node.attrs.Int("num_addends") == 0 &&
           HasUnitAxes(node.inputs[1], {3});
  }

  // A filter with fewer inputs than the image has channels makes groups.
  bool IsPointwise(const Node& node) const {
    if (!IsFusedConvolution(node) || node.attrs.Bool("depthwise") ||
        !HasUnitAxes(node.inputs[1], {0, 1}))
      return false;
    const PartialShape& image = shapes_.ShapeOf(node.inputs[0]);
    return image.rank() == 4 && image.dims()[3] > 0 &&
           image.dims()[3] == shapes_.ShapeOf(node.inputs[1]).dims()[2] &&
           node.attrs.Ints("strides") == std::vector<int64_t>(4, 1) &&
           node.attrs.Ints("dilations") == std::vector<int64_t>(4, 1) &&
           node.attrs.Ints("explicit_paddings").empty();
  }

  bool FeedsOnly(const Node& source, const Node& reader) const {
    return consumers_[source.id].size() == 1 && source.device == reader.device;
  }

  // The node that averages each of the results' images, if there is one.
  Node* MeanOf(const Node& node) const {
    for (const auto& [reader, input] : consumers_[node.id]) {
      if (input != 0 || !Matches(*reader, "Mean(_, Const)") ||
          reader->device != node.device)
        continue;
      const std::optional<Tensor> given =
          shapes_.ConstantValue(reader->inputs[1]);
      if (!given || given->shape() != Shape{2} ||
          given->dtype() != DType::kInt32)
        continue;
      const auto is = [&](int place, int32_t axis) {
        const int32_t value = given->data<int32_t>()[place];
        return value == axis || value == axis - 4;
      };
      if (is(0, 1) && is(1, 2)) return reader;
    }
    return nullptr;
  }

  // The node's attributes that the op `op` has too.
  Attributes AttributesFor(const char* op, const Node& node) const {
    Attributes attrs;
    for (const AttrSchema& attr : graph_.ops().Find(op)->attrs) {
      if (const AttrValue* value = node.attrs.Find(attr.name))
        attrs.Set(attr.name, *value);
    }
    return attrs;
  }

  static void TakeControlInputs(const Node& from, Node& to) {
    for (Node* source : from.control_inputs) to.AddControlInput(source);
  }

  absl::Status MakeBlock(Node& node) {
    const Node& source = *node.inputs[0].node;
    const bool expands = IsPointwise(source) && FeedsOnly(source, node) &&
                         source.attrs.Int("num_addends") == 0 &&
                         !GateOf(source);
    Node* const mean = MeanOf(node);
    if (!expands && mean == nullptr) return absl::OkStatus();
    std::vector<Output> inputs =
        expands ? source.inputs : std::vector<Output>{node.inputs[0]};
    inputs.insert(inputs.end(), {node.inputs[1], node.inputs[2]});
    Attributes attrs = AttributesFor("_DepthwiseBlock", node);
    attrs.Set("num_expansion", AttrValue::Int(expands ? 2 : 0));
    if (expands) {
      attrs.Set("expansion_activation", *source.attrs.Find("activation"));
      TakeControlInputs(source, node);
    }
    if (mean != nullptr) {
      attrs.Set("averages", AttrValue::Bool(true));
      attrs.Set("means_keep_dims", *mean->attrs.Find("keep_dims"));
    }
    TROUPE_RETURN_IF_ERROR(graph_.Replace(&node, "_DepthwiseBlock",
                                          std::move(inputs), std::move(attrs)));
    if (mean == nullptr) return absl::OkStatus();
    TakeControlInputs(*mean->inputs[1].node, *mean);
    return graph_.Replace(mean, "Identity", {{&node, 1}});
  }

  // Which input of the product that the node reads is a gate.
  std::optional<int> GateOf(const Node& node) const {
    const Node& product = *node.inputs[0].node;
    if (product.traits().elementwise != Arithmetic::kMultiply ||
        !FeedsOnly(product, node))
      return std::nullopt;
    for (const int gate : {1, 0}) {
      const PartialShape& image = shapes_.ShapeOf(product.inputs[1 - gate]);
      if (!HasUnitAxes(product.inputs[gate], {1, 2}) || image.rank() != 4)
        continue;
      const Shape& sizes = shapes_.ShapeOf(product.inputs[gate]).dims();
      if (sizes[0] == image.dims()[0] && sizes[3] == image.dims()[3])
        return gate;
    }
    return std::nullopt;
  }

  absl::Status TakeGate(Node& node) {
    const std::optional<int> gate = GateOf(node);
    if (!gate) return absl::OkStatus();
    const Node& product = *node.inputs[0].node;
    std::vector<Output> inputs = node.inputs;
    inputs[0] = product.inputs[1 - *gate];
    inputs.insert(inputs.begin() + 3, product.inputs[*gate]);
    TakeControlInputs(product, node);
    return graph_.Replace(&node, "_GatedConv", std::move(inputs),
                          AttributesFor("_GatedConv", node));
  }

  Graph& graph_;
  // Of the graph as it was given.
  const std::vector<std::vector<Consumer>> consumers_;
  ShapeInference shapes_;
};

}  // namespace

absl::Status FuseBlocks(Graph& graph) {
  if (std::ranges::none_of(graph.nodes(), [](const auto& node) {
        return IsFusedConvolution(*node);
      }))
    return absl::OkStatus();
  return BlockFuser(graph).Run();
}

}  // namespace troupe
