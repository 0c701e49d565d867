#include "partition/optimize/fuse_gradients.h"

#include <algorithm>
#include <vector>

#include "partition/rewrite/node_builder.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

class GradientFuser {
 public:
  explicit GradientFuser(Graph& graph)
      : graph_(graph), consumers_(ConsumersOf(graph)) {}

  absl::Status Run() {
    for (int id = 0; id < std::ssize(consumers_); ++id) {
      Node& node = *graph_.node(id);
      if (node.op == "ReluGrad")
        TROUPE_RETURN_IF_ERROR(MaskBeforePooling(node));
      if (node.op == "ResourceApplyGradientDescent")
        TROUPE_RETURN_IF_ERROR(
            Descend(node, node.inputs[1], node.inputs[2], node));
      if (node.op == "AssignSubVariableOp")
        TROUPE_RETURN_IF_ERROR(SubtractScaled(node));
    }
    return absl::OkStatus();
  }

 private:
  // Whether `source` is an `op` that only `reader` uses, and that can move.
  bool ServesOnly(const Node& source, absl::string_view op,
                  const Node& reader) const {
    return source.op == op && source.id < std::ssize(consumers_) &&
           consumers_[source.id].size() == 1 && source.control_inputs.empty() &&
           source.device == reader.device;
  }

  // Each window's gradient goes to the one input that equals its maximum, so
  // masking by the maxima is the same, and each channel's sum is kept.
  absl::Status MaskBeforePooling(Node& relu) {
    const Node& spread = *relu.inputs[0].node;
    if (!ServesOnly(spread, "MaxPoolGrad", relu) ||
        !relu.control_inputs.empty())
      return absl::OkStatus();
    const Output image = relu.inputs[1];
    const Output maxima = spread.inputs[1];
    const auto pools_alike = [&](const Attributes& a, const Attributes& b) {
      return a.Ints("ksize") == b.Ints("ksize") &&
             a.Ints("strides") == b.Ints("strides") &&
             a.Ints("explicit_paddings") == b.Ints("explicit_paddings") &&
             a.String("padding") == b.String("padding") &&
             a.String("data_format") == b.String("data_format");
    };
    if (spread.inputs[0] != image || maxima.node->op != "MaxPool" ||
        maxima.node->inputs[0] != image ||
        !pools_alike(maxima.node->attrs, spread.attrs))
      return absl::OkStatus();
    NodeBuilder build(graph_, relu.name);
    const Output masked = build.Value({.op = "ReluGrad",
                                       .inputs = {spread.inputs[2], maxima},
                                       .device = relu.device});
    TROUPE_RETURN_IF_ERROR(build.status());
    for (const auto& [reader, input] : consumers_[relu.id]) {
      if (reader->op == "BiasAddGrad" && input == 0 &&
          reader->attrs.String("data_format") ==
              spread.attrs.String("data_format"))
        reader->inputs[0] = masked;
    }
    return graph_.Replace(&relu, "MaxPoolGrad", {image, maxima, masked},
                          spread.attrs);
  }

  // Keras writes its descent as `variable -= gradient * rate`.
  absl::Status SubtractScaled(Node& update) {
    const Node& step = *update.inputs[1].node;
    if (!ServesOnly(step, "Mul", update)) return absl::OkStatus();
    const int product = step.inputs[0].node->op == "MatMul" ? 0 : 1;
    const Output rate = step.inputs[1 - product];
    return IsScalar(*rate.node)
               ? Descend(update, rate, step.inputs[product], step)
               : absl::OkStatus();
  }

  static bool IsScalar(const Node& node) {
    if (node.role == NodeRole::kConst)
      return node.attrs.TensorValue("value").rank() == 0;
    return node.op == "ReadVariableOp" &&
           node.inputs[0].node->op == "VarHandleOp" &&
           node.inputs[0].node->attrs.Shape("shape").rank() == 0;
  }

  absl::Status Descend(Node& update, Output rate, Output gradient,
                       const Node& reader) {
    const Node& product = *gradient.node;
    if (!ServesOnly(product, "MatMul", reader) ||
        gradient.type().dtype != DType::kFloat)
      return absl::OkStatus();
    Attributes attrs;
    for (const char* name : {"transpose_a", "transpose_b"})
      attrs.Set(name, AttrValue::Bool(product.attrs.Bool(name)));
    return graph_.Replace(
        &update, "_ApplyProduct",
        {update.inputs[0], rate, product.inputs[0], product.inputs[1]},
        std::move(attrs));
  }

  Graph& graph_;
  const std::vector<std::vector<Consumer>> consumers_;
};

}  // namespace

absl::Status FuseGradients(Graph& graph) {
  const bool has_candidates =
      std::ranges::any_of(graph.nodes(), [](const auto& node) {
        return node->op == "MaxPoolGrad" || node->op == "MatMul";
      });
  return has_candidates ? GradientFuser(graph).Run() : absl::OkStatus();
}

}  // namespace troupe
