#include "partition/optimize/fuse.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "partition/optimize/activations.h"
#include "partition/optimize/stable_values.h"
#include "partition/rewrite/node_builder.h"
#include "partition/rewrite/pattern.h"
#include "runtime/graph/ops/rules_by_op.h"
#include "runtime/graph/shapes/shape_inference.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

bool IsChannelsLast(const Node& node) {
  return node.attrs.String("data_format") == "NHWC";
}

bool Applies(const Node& node, Arithmetic function) {
  return node.traits().elementwise == function;
}

// A product that a kernel of the runtime's own computes with its sequel.
struct FusedForm {
  const char* op = nullptr;
  bool is_convolution = false;
  bool is_depthwise = false;
  bool is_stack = false;
};

// Its `op` is null if the node has none.
FusedForm FusedFormOf(const Node& node) {
  static const auto* const kForms = new RulesByOp<FusedForm>{
      {"MatMul", {"_FusedMatMul"}},
      {"BatchMatMulV2", {.op = "_FusedMatMul", .is_stack = true}},
      {"Conv2D", {.op = "_FusedConv", .is_convolution = true}},
      {"DepthwiseConv2dNative",
       {.op = "_FusedConv", .is_convolution = true, .is_depthwise = true}}};
  const FusedForm form = kForms->Find(node.op);
  const bool suits = form.op != nullptr &&
                     node.attrs.Type("T") == DType::kFloat &&
                     (!form.is_convolution || IsChannelsLast(node));
  return suits ? form : FusedForm();
}

// What is known of the graph as it was before any fusion.
struct Analysis {
  std::vector<std::vector<Consumer>> consumers;
  std::vector<Stability> stability;
  // Declared shapes are believed: were one false, a Reshape or the fused kernel
  // would refuse it.
  ShapeInference shapes;
  std::vector<bool> absorbed;
  OptimizeOptions options;
};

// One product, and the nodes after it that it has taken in so far.
class Fusion {
 public:
  Fusion(Graph& graph, Analysis& known, Node& product)
      : graph_(graph),
        known_(known),
        product_(product),
        form_(FusedFormOf(product)),
        build_(graph, product.name),
        last_(&product),
        input_(product.inputs[0]),
        weights_(product.inputs[1]),
        weights_shape_(known.shapes.ShapeOf(weights_)),
        attrs_(product.attrs),
        after_(product.control_inputs) {
    if (!form_.is_stack) return;
    attrs_.Set("transpose_a", AttrValue::Bool(product.attrs.Bool("adj_x")));
    attrs_.Set("transpose_b", AttrValue::Bool(product.attrs.Bool("adj_y")));
  }

  absl::StatusOr<bool> Run() {
    if (weights_shape_.rank() != (form_.is_convolution ? 4 : 2) ||
        !weights_shape_.IsFullyKnown())
      return false;
    const Shape& dims = weights_shape_.dims();
    channels_ = form_.is_depthwise           ? dims[2] * dims[3]
                : attrs_.Bool("transpose_b") ? dims[0]
                                             : dims.back();
    while (PastViews([&] { return Absorb(&Fusion::TakeIntoWeightsOrBias); })) {
    }
    if (PastViews([&] { return Absorb(&Fusion::TakeAddend); }))
      Absorb(&Fusion::TakeIntoWeightsOrBias);
    PastViews([&] {
      return Absorb(&Fusion::TakeActivation) || TakeWrittenActivation();
    });
    if (last_ == &product_) return false;
    for (const Node* node : taken_) known_.absorbed[node->id] = true;
    if (form_.is_convolution) TakePadding();
    if (!bias_) bias_ = Constant(Tensor::Vector<float>({}));  // It means none.
    TROUPE_RETURN_IF_ERROR(build_.status());
    TROUPE_RETURN_IF_ERROR(Emit());
    return true;
  }

 private:
  // Says whether it has taken in `node`, whose input at `position` is the
  // result so far.
  using Take = bool (Fusion::*)(const Node& node, int position, Output other);

  // What is known of the result so far.
  const PartialShape& result() const {
    return known_.shapes.ShapeOf({last_, 0});
  }
  // At least its rank.
  int rank() const {
    if (form_.is_convolution) return 4;
    return new_shape_ ? result().rank() : std::max(2, result().rank());
  }

  // Nodes that a fusion has added are not in the analysis.
  bool IsKnown(const Node& node) const {
    return node.id < std::ssize(known_.absorbed);
  }
  bool IsStable(Output tensor) const {
    return IsKnown(*tensor.node) &&
           known_.stability[tensor.node->id] != Stability::kChanging;
  }
  bool CanScaleWeights() const {
    return known_.options.may_copy_weights && !addend_ &&
           IsStable(product_.inputs[1]);
  }
  bool IsFree(const Node& node) const {
    return !known_.absorbed[node.id] && node.device == product_.device;
  }

  // Offers `take` the sole consumer of the result so far, and its other input.
  bool Absorb(Take take) {
    const std::vector<Consumer>& consumers = known_.consumers[last_->id];
    if (consumers.size() != 1 || consumers[0].input == Consumer::kControl ||
        !IsFree(*consumers[0].node))
      return false;
    const auto [node, position] = consumers[0];
    if (node->inputs[position].index != 0 ||
        !(this->*take)(
            *node, position,
            node->inputs[position == 0 ? node->inputs.size() - 1 : 0]))
      return false;
    MoveTo(*node);
    return true;
  }

  // Calls `absorb`, and again after each node that only passes the elements on.
  // Those are taken in only if it succeeds.
  bool PastViews(absl::FunctionRef<bool()> absorb) {
    Node* const last = last_;
    const size_t taken = taken_.size();
    const size_t waits = after_.size();
    const std::optional<Output> new_shape = new_shape_;
    do {
      if (absorb()) return true;
    } while (Absorb(&Fusion::TakeView));
    last_ = last;
    taken_.resize(taken);
    after_.resize(waits);
    new_shape_ = new_shape;
    return false;
  }

  bool TakeView(const Node& node, int position, Output other) {
    static const auto* const kReshapes = new RulesByOp<bool>{{"Reshape", true}};
    if (node.IsIdentity()) return true;
    if (!kReshapes->Find(node.op) || position != 0 || form_.is_convolution ||
        addend_ || !known_.options.only_cpus)
      return false;
    // The result must still be dead if an earlier shape is.
    if (new_shape_) {
      if (new_shape_->node->role == NodeRole::kSwitch) return false;
      after_.push_back(new_shape_->node);
    }
    new_shape_ = other;
    return true;
  }

  void MoveTo(Node& node) {
    taken_.push_back(&node);
    after_.insert(after_.end(), node.control_inputs.begin(),
                  node.control_inputs.end());
    last_ = &node;
  }

  bool IsPerChannel(Output tensor) const {
    const PartialShape& shape = known_.shapes.ShapeOf(tensor);
    if (!shape.IsFullyKnown() || shape.rank() < 1 || shape.rank() > rank() ||
        NumElements(shape.dims()) != channels_)
      return false;
    if (!new_shape_) return shape.dims().back() == channels_;
    // A reshape may have spread the channels over several axes, such as heads.
    const auto end = std::make_reverse_iterator(std::ranges::find_if(
        shape.dims(), [](int64_t size) { return size != 1; }));
    return std::equal(shape.dims().rbegin(), end, result().dims().rbegin());
  }

  // Constants wait for the weights, so as to be in their loop and branch.
  Output Constant(const Tensor& value) {
    const Node& source = *product_.inputs[1].node;
    if (source.role == NodeRole::kConst)
      return build_.Constant(value, source.control_inputs, product_.device);
    Node* anchor = source.role == NodeRole::kSwitch
                       ? Op("Identity", {product_.inputs[1]}).node
                       : product_.inputs[1].node;
    return build_.Constant(value, {anchor}, product_.device);
  }

  Output Op(const char* op, std::vector<Output> inputs) {
    return build_.Value(
        {.op = op, .inputs = std::move(inputs), .device = product_.device});
  }

  Output Reshaped(Output tensor, const std::vector<int64_t>& dims) {
    return Op("Reshape", {tensor, Constant(Tensor::Vector(dims))});
  }

  // Keras reshapes a batch norm's vectors before it combines them. Each node
  // that derives from weights costs a little on every step, so the arithmetic
  // is done on the vectors themselves.
  Output AsVector(Output tensor, int depth = 0) {
    constexpr int kDeepest = 4;
    if (known_.shapes.ShapeOf(tensor).rank() <= 1) return tensor;
    const Node& node = *tensor.node;
    const auto is_plain = [&](Output input) {
      return IsPerChannel(input) || known_.shapes.ShapeOf(input).rank() == 0;
    };
    if (depth < kDeepest && IsStable(tensor) && node.control_inputs.empty() &&
        node.device == product_.device) {
      if (Matches(node, "Reshape(_, Const)") && IsPerChannel(node.inputs[0]) &&
          node.inputs[1].node->control_inputs.empty())
        return AsVector(node.inputs[0], depth + 1);
      static const auto* const kArithmetic =
          new RulesByOp<bool>{{"AddV2 Mul Neg Rsqrt Sub", true}};
      if (kArithmetic->Find(node.op) && !new_shape_ &&
          std::ranges::all_of(node.inputs, is_plain)) {
        std::vector<Output> inputs = node.inputs;
        for (Output& input : inputs) input = AsVector(input, depth + 1);
        return Op(node.op.c_str(), std::move(inputs));
      }
    }
    return Reshaped(tensor, {channels_});
  }

  void Shift(Output vector) {
    bias_ = bias_ ? Op("AddV2", {*bias_, vector}) : vector;
  }

  void Scale(Output vector) {
    if (bias_) bias_ = Op("Mul", {*bias_, vector});
    if (form_.is_depthwise)
      vector = Reshaped(vector,
                        {weights_shape_.dims()[2], weights_shape_.dims()[3]});
    if (attrs_.Bool("transpose_b")) vector = Reshaped(vector, {channels_, 1});
    weights_ = Op("Mul", {weights_, vector});
  }

  bool TakeIntoWeightsOrBias(const Node& node, int position, Output other) {
    static const auto* const kRules =
        new RulesByOp<Take>{{"Add AddV2", &Fusion::TakeShift},
                            {"BiasAdd", &Fusion::TakeBias},
                            {"FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
                             &Fusion::TakeBatchNorm},
                            {"Mul", &Fusion::TakeScale},
                            {"Sub", &Fusion::TakeNegativeShift}};
    const Take take = kRules->Find(node.op);
    return take != nullptr && (this->*take)(node, position, other);
  }

  bool TakeShift(const Node& /*node*/, int /*position*/, Output other) {
    if (!IsPerChannel(other)) return false;
    Shift(AsVector(other));
    return true;
  }

  bool TakeBias(const Node& node, int position, Output other) {
    return position == 0 && IsChannelsLast(node) &&
           TakeShift(node, position, other);
  }

  bool TakeNegativeShift(const Node& /*node*/, int position, Output other) {
    if (position != 0 || !IsPerChannel(other)) return false;
    Shift(Op("Neg", {AsVector(other)}));
    return true;
  }

  bool TakeScale(const Node& /*node*/, int /*position*/, Output other) {
    if (!IsPerChannel(other) || !IsStable(other) || !CanScaleWeights())
      return false;
    Scale(AsVector(other));
    return true;
  }

  bool TakeBatchNorm(const Node& node, int position, Output /*other*/) {
    if (position != 0 || rank() != 4 || node.attrs.Bool("is_training") ||
        !IsChannelsLast(node) || !CanScaleWeights()) {
      return false;
    }
    const auto is_fit = [&](const Output& input) {
      return IsStable(input) && IsPerChannel(input) &&
             known_.shapes.ShapeOf(input).rank() == 1;
    };
    const auto reads_result = [](const Consumer& use) {
      return use.input == Consumer::kControl ||
             use.node->inputs[use.input].index == 0;
    };
    const std::vector<Consumer>& uses = known_.consumers[node.id];
    if (!std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_fit) ||
        !std::all_of(uses.begin(), uses.end(), reads_result))
      return false;
    const Output variance =
        Op("AddV2", {node.inputs[4],
                     Constant(Tensor::Scalar(node.attrs.Float("epsilon")))});
    const Output factor = Op("Mul", {node.inputs[1], Op("Rsqrt", {variance})});
    Scale(factor);
    Shift(Op("Sub", {node.inputs[2], Op("Mul", {node.inputs[3], factor})}));
    return true;
  }

  // The fused kernel can broadcast, but slowly, so the shapes should be alike.
  bool TakeAddend(const Node& node, int position, Output other) {
    const PartialShape& shape = known_.shapes.ShapeOf(node.inputs[position]);
    static const auto* const kOfOneShape = new RulesByOp<bool>{{"AddN", true}};
    const bool is_alike = kOfOneShape->Find(node.op)
                              ? node.inputs.size() == 2
                              : Applies(node, Arithmetic::kAdd) &&
                                    shape.has_rank() &&
                                    shape == known_.shapes.ShapeOf(other);
    if (!is_alike) return false;
    addend_ = other;
    return true;
  }

  bool TakeActivation(const Node& node, int /*position*/, Output /*other*/) {
    if (!node.traits().activation) return false;
    activation_ = node.op;
    return true;
  }

  bool TakeWrittenActivation() {
    const std::optional<WrittenActivation> found =
        FindActivation(*last_, known_.consumers,
                       [&](const Node& node) { return IsFree(node); });
    if (!found) return false;
    for (Node* node : found->nodes) {
      MoveTo(*node);
      // Its constants go, but not what they wait for.
      for (const Output& input : node->inputs) {
        const std::vector<Node*>& waits = input.node->control_inputs;
        if (input.node->role == NodeRole::kConst)
          after_.insert(after_.end(), waits.begin(), waits.end());
      }
    }
    activation_ = found->name;
    return true;
  }

  void TakePadding() {
    const Node& pad = *input_.node;
    if (!Matches(pad, "Pad(_, Const)") || attrs_.String("padding") != "VALID" ||
        !pad.control_inputs.empty() || pad.device != product_.device)
      return;
    const Node& source = *pad.inputs[1].node;
    const Tensor amounts = source.control_inputs.empty()
                               ? source.attrs.TensorValue("value")
                               : Tensor();
    if (!amounts.has_value() || amounts.dtype() != DType::kInt32 ||
        amounts.shape() != Shape{4, 2})
      return;
    const std::vector<int64_t> sides(amounts.data<int32_t>(),
                                     amounts.data<int32_t>() + amounts.size());
    const bool spatial =
        sides[0] == 0 && sides[1] == 0 && sides[6] == 0 && sides[7] == 0;
    if (!spatial || *std::min_element(sides.begin(), sides.end()) < 0) return;
    attrs_.Set("padding", AttrValue::String("EXPLICIT"));
    attrs_.Set("explicit_paddings", AttrValue::Ints(sides));
    input_ = pad.inputs[0];
  }

  // The last node that was taken in becomes the fused one.
  absl::Status Emit() {
    Attributes attrs;
    const char* op = new_shape_ ? "_ReshapedMatMul" : form_.op;
    for (const AttrSchema& attr : graph_.ops().Find(op)->attrs) {
      if (const AttrValue* value = attrs_.Find(attr.name))
        attrs.Set(attr.name, *value);
    }
    if (form_.is_depthwise) attrs.Set("depthwise", AttrValue::Bool(true));
    attrs.Set("activation", AttrValue::String(activation_));
    if (form_.is_convolution) {
      AttrValue hints = AttrValue::Shape(result());  // For FuseBlocks.
      hints.is_list = true;
      attrs.Set("_output_shapes", std::move(hints));
    }
    std::vector<Output> inputs = {input_, weights_, *bias_};
    if (new_shape_) inputs.push_back(*new_shape_);
    if (addend_) inputs.push_back(*addend_);
    last_->control_inputs = after_;
    return graph_.Replace(last_, op, std::move(inputs), std::move(attrs));
  }

  Graph& graph_;
  Analysis& known_;
  const Node& product_;
  const FusedForm form_;
  NodeBuilder build_;
  Node* last_;
  Output input_;
  Output weights_;
  const PartialShape weights_shape_;
  Attributes attrs_;
  std::vector<Node*> after_;
  std::vector<const Node*> taken_;
  int64_t channels_ = 0;
  std::optional<Output> bias_;
  std::optional<Output> new_shape_;
  std::optional<Output> addend_;
  std::string activation_ = "none";
};

}  // namespace

absl::StatusOr<bool> FuseProducts(Graph& graph,
                                  const OptimizeOptions& options) {
  const auto is_product = [](const Node* node) {
    return FusedFormOf(*node).op != nullptr;
  };
  if (std::none_of(graph.nodes().begin(), graph.nodes().end(),
                   [&](const auto& node) { return is_product(node.get()); }))
    return false;
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                          TopologicalOrder(graph));
  Analysis known = {ConsumersOf(graph),
                    {},
                    ShapeInference(graph, {.trust_hints = true}),
                    std::vector<bool>(graph.size()),
                    options};
  TROUPE_ASSIGN_OR_RETURN(known.stability, StabilityOf(graph));
  known.shapes.Update().IgnoreError();
  bool changed = false;
  for (Node* node : order) {
    if (!is_product(node)) continue;
    TROUPE_ASSIGN_OR_RETURN(const bool fused,
                            Fusion(graph, known, *node).Run());
    changed |= fused;
  }
  return changed;
}

}  // namespace troupe
