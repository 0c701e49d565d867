#include "partition/distribute/shard/probe.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "partition/rewrite/calls.h"

namespace troupe {
namespace {

// Whether it only moves, adds or multiplies integers, and so keeps a polynomial
// in the batch's size. One that holds at so large a prime holds at any size.
bool KeepsPolynomials(const Node& node) {
  constexpr absl::string_view kOps =
      " Add AddN AddV2 BroadcastArgs BroadcastGradientArgs Cast Concat "
      "ConcatOffset ConcatV2 DynamicStitch EnsureShape ExpandDims Fill Gather "
      "GatherV2 Identity Merge Mul Neg Pack Pad Prod Rank Reshape ReverseV2 "
      "Shape ShapeN Size Slice Split SplitV Squeeze StridedSlice Sub Sum "
      "Switch Tile Transpose Unpack ZerosLike ";
  return absl::StrContains(kOps, absl::StrCat(" ", node.op, " "));
}

}  // namespace

std::optional<int> Probe::BatchAxis(const PartialShape& shape) const {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (IsBatchSize(shape.dims()[axis])) return axis;
  }
  return std::nullopt;
}

bool ProbeShapes::Infer(Node& node, bool depends_on_batch) {
  constexpr char kStrict[] = "incompatible_shape_error";
  if (node.attrs.Find(kStrict) != nullptr && !node.attrs.Bool(kStrict)) {
    Node strict = node;
    strict.attrs.Set(kStrict, AttrValue::Bool(true));
    return shapes_.Infer(strict).ok();
  }
  if (!shapes_.Infer(node).ok()) return false;
  Evaluate(node);
  if (!depends_on_batch || HoldsForAnyBatch(node)) return true;
  for (int i = 0; i < std::ssize(node.output_types); ++i) {
    TensorFacts facts = FactsOf({&node, i});
    facts.elements.clear();
    Assume({&node, i}, facts);
  }
  return true;
}

// Gradients work out their axes and shapes with ops that have no rules for
// their elements.
void ProbeShapes::Evaluate(Node& node) {
  // The rules of these two notice an overflow, which their kernels do not.
  if (node.role != NodeRole::kOrdinary || node.schema == nullptr ||
      node.schema->is_stateful || node.output_types.empty() ||
      node.op == "Mul" || node.op == "Prod" || IsFunctionalControlFlow(node))
    return;
  const Output first = {&node, 0};
  const DType dtype = first.type().dtype;
  if ((dtype != DType::kInt32 && dtype != DType::kInt64) ||
      NumElements(shapes_.ShapeOf(first).dims()) > TensorFacts::kMaxElements ||
      shapes_.ConstantValue(first))
    return;
  std::vector<Tensor> inputs;
  for (const Output& input : node.inputs) {
    std::optional<Tensor> value = shapes_.ConstantValue(input);
    if (!value) return;
    inputs.push_back(*std::move(value));
  }
  const std::vector<Tensor> outputs =
      folder_.Fold(node, std::move(inputs)).value_or(std::vector<Tensor>());
  for (int i = 0; i < std::ssize(outputs); ++i)
    Assume({&node, i}, TensorFacts::Of(outputs[i]));
}

bool ProbeShapes::HoldsForAnyBatch(const Node& node) const {
  if (KeepsPolynomials(node)) return true;
  if (IsFunctionalControlFlow(node)) return false;
  const auto is_small = [&](const std::optional<int64_t>& element) {
    return !element ||
           (*element > -probe_.rows / 2 && *element < probe_.rows / 2);
  };
  if (std::ranges::all_of(node.inputs, [&](Output input) {
        return std::ranges::all_of(FactsOf(input).elements, is_small);
      }))
    return true;
  if (node.inputs.size() != 2) return false;
  // The gradient of a sum divides a shape by the larger of another and 1.
  const PartialElements& left = FactsOf(node.inputs[0]).elements;
  const PartialElements& right = FactsOf(node.inputs[1]).elements;
  for (size_t i = 0; i < left.size() && !right.empty(); ++i) {
    const int64_t a = left[i].value_or(1);
    const int64_t b = right[i % right.size()].value_or(1);
    const bool holds =
        node.op == "Maximum"
            ? b == 1 && (is_small(a) || probe_.IsBatchSize(a))
            : node.op == "FloorDiv" && b > 0 && a % b == 0 &&
                  (is_small(a) || a == b || probe_.IsBatchSize(a));
    if (!holds) return false;
  }
  return left.size() >= right.size();
}

}  // namespace troupe
