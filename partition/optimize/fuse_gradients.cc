#include "partition/optimize/fuse_gradients.h"

#include <vector>

#include "partition/optimize/stable_values.h"
#include "partition/rewrite/node_builder.h"
#include "partition/rewrite/pattern.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

class GradientFuser {
 public:
  explicit GradientFuser(Graph& graph) : graph_(graph) {}

  absl::Status Run() {
    constexpr std::pair<absl::string_view,
                        absl::Status (GradientFuser::*)(Node&)>
        kRewrites[] = {
            {"ReluGrad(MaxPoolGrad(_, MaxPool))",
             &GradientFuser::MaskBeforePooling},
            {"ResourceApplyGradientDescent(_, _, MatMul)",
             &GradientFuser::Descend},
            // Keras writes its descent as `variable -= gradient * rate`.
            {"AssignSubVariableOp(_, Mul(MatMul))",
             &GradientFuser::SubtractScaled<0>},
            {"AssignSubVariableOp(_, Mul(_, MatMul))",
             &GradientFuser::SubtractScaled<1>},
            {"AddV2(_, UnsortedSegmentSum)", &GradientFuser::AddToSegments}};
    for (int id = 0, size = graph_.size(); id < size; ++id) {
      Node& node = *graph_.node(id);
      for (const auto& [pattern, rewrite] : kRewrites) {
        if (!Matches(node, pattern)) continue;
        if (consumers_.empty()) consumers_ = ConsumersOf(graph_);
        TROUPE_RETURN_IF_ERROR((this->*rewrite)(node));
        break;
      }
    }
    return absl::OkStatus();
  }

 private:
  // Whether only `reader` uses `source`, and that can move.
  bool ServesOnly(const Node& source, const Node& reader) const {
    return source.id < std::ssize(consumers_) &&
           consumers_[source.id].size() == 1 && source.control_inputs.empty() &&
           source.device == reader.device;
  }

  // Each window's gradient goes to the one input that equals its maximum, so
  // masking by the maxima is the same, and each channel's sum is kept.
  absl::Status MaskBeforePooling(Node& relu) {
    const Node& spread = *relu.inputs[0].node;
    if (!ServesOnly(spread, relu) || !relu.control_inputs.empty())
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
    if (spread.inputs[0] != image || maxima.node->inputs[0] != image ||
        !pools_alike(maxima.node->attrs, spread.attrs))
      return absl::OkStatus();
    NodeBuilder build(graph_, relu.name);
    const Output masked = build.Value({.op = "ReluGrad",
                                       .inputs = {spread.inputs[2], maxima},
                                       .device = relu.device});
    TROUPE_RETURN_IF_ERROR(build.status());
    for (const auto& [reader, input] : consumers_[relu.id]) {
      if (input == 0 && Matches(*reader, "BiasAddGrad(ReluGrad)") &&
          reader->attrs.String("data_format") ==
              spread.attrs.String("data_format"))
        reader->inputs[0] = masked;
    }
    return graph_.Replace(&relu, "MaxPoolGrad", {image, maxima, masked},
                          spread.attrs);
  }

  absl::Status AddToSegments(Node& add) {
    const Node& sums = *add.inputs[1].node;
    if (!add.attrs.Bool(kSameShapesAttr) || !ServesOnly(sums, add))
      return absl::OkStatus();
    std::vector<Output> inputs = sums.inputs;
    inputs.push_back(add.inputs[0]);
    return graph_.Replace(&add, "_AddToSegments", std::move(inputs));
  }

  absl::Status Descend(Node& update) {
    return ApplyProduct(update, update.inputs[1], update.inputs[2], update);
  }

  // `kProduct` is the place of the product among the step's two factors.
  template <int kProduct>
  absl::Status SubtractScaled(Node& update) {
    const Node& step = *update.inputs[1].node;
    const Output rate = step.inputs[1 - kProduct];
    return ServesOnly(step, update) && IsScalar(*rate.node)
               ? ApplyProduct(update, rate, step.inputs[kProduct], step)
               : absl::OkStatus();
  }

  static bool IsScalar(const Node& node) {
    if (node.role == NodeRole::kConst)
      return node.attrs.TensorValue("value").rank() == 0;
    const Node* variable = VariableReadBy(node);
    return variable != nullptr && variable->attrs.Shape("shape").rank() == 0;
  }

  absl::Status ApplyProduct(Node& update, Output rate, Output gradient,
                            const Node& reader) {
    const Node& product = *gradient.node;
    if (!ServesOnly(product, reader) || gradient.type().dtype != DType::kFloat)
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
  // As they were before the first rewrite.
  std::vector<std::vector<Consumer>> consumers_;
};

}  // namespace

absl::Status FuseGradients(Graph& graph) { return GradientFuser(graph).Run(); }

}  // namespace troupe
