// What the rule for an op's shapes sees, and the table of rules.
#ifndef TROUPE_RUNTIME_GRAPH_SHAPES_SHAPE_RULES_H_
#define TROUPE_RUNTIME_GRAPH_SHAPES_SHAPE_RULES_H_

#include <optional>
#include <vector>

#include "runtime/graph/graph.h"
#include "runtime/graph/ops/rules_by_op.h"
#include "runtime/graph/shapes/tensor_facts.h"

namespace troupe {

inline constexpr int64_t kUnknown = PartialShape::kUnknownDim;

// Arithmetic on dimensions. The result is unknown if it would overflow.
int64_t AddDims(int64_t a, int64_t b);
int64_t MultiplyDims(int64_t a, int64_t b);

// Dimensions [begin, end), clipped to those that there are.
Shape DimRange(const Shape& dims, int64_t begin, int64_t end = kMaxRank);
Shape JoinDims(Shape first, const Shape& second);

const TensorFacts& NoFacts();

// One entry for each element of a small tensor of known shape; else nothing.
std::optional<PartialElements> ElementsOf(const TensorFacts& facts);
// The same, if every one is known.
std::optional<Shape> KnownElements(const TensorFacts& facts);

// Lets the rule for a call see into its function. It is called on the thread
// that infers the shapes.
class CallFollower {
 public:
  virtual ~CallFollower() = default;

  // Empty if the function cannot be followed.
  virtual std::vector<TensorFacts> ResultsOf(
      const FunctionRef& function,
      const std::vector<TensorFacts>& arguments) = 0;
};

// One node's inputs and outputs. Outputs start unknown, so a rule that is in
// doubt just returns. A check that fails still gives a well-formed result, so
// that the rule may run on; its outputs are then thrown away.
class ShapeContext {
 public:
  ShapeContext(const Node& node, std::vector<const TensorFacts*> inputs,
               bool trust_hints, CallFollower& calls)
      : node_(node),
        inputs_(std::move(inputs)),
        outputs_(node.output_types.size()),
        trust_hints_(trust_hints),
        calls_(calls) {}

  const Attributes& attrs() const { return node_.attrs; }
  bool trust_hints() const { return trust_hints_; }
  int num_inputs() const { return static_cast<int>(inputs_.size()); }
  int num_outputs() const { return static_cast<int>(outputs_.size()); }

  const TensorFacts& Facts(int input) const;
  const PartialShape& Input(int input) const { return Facts(input).shape; }
  std::vector<TensorFacts> InputFacts(int first) const;
  std::optional<PartialElements> Elements(int input) const {
    return ElementsOf(Facts(input));
  }
  std::optional<Shape> Ints(int input) const {
    return KnownElements(Facts(input));
  }
  std::optional<int64_t> Int(int input) const;
  // An input that is a count, or a vector of them. Negative ones are unknown.
  int64_t AsDim(int input) const;
  PartialShape AsShape(int input) const;

  // The results of a function of the inputs from `first` on: one for each
  // output.
  std::vector<TensorFacts> Call(const FunctionRef& function, int first);
  std::vector<TensorFacts> Call(const FunctionRef& function,
                                const std::vector<TensorFacts>& arguments);

  // Checks, each of which gives what is known if it passes.
  Shape Dims(int input, int rank);
  std::optional<int> Axis(std::optional<int64_t> axis, int rank);
  int64_t SameDim(int64_t a, int64_t b);
  PartialShape SameShape(const PartialShape& a, const PartialShape& b);
  PartialShape Broadcast(const PartialShape& a, const PartialShape& b);
  void Fail(const absl::Status& error) { status_.Update(error); }

  void SetFacts(int output, TensorFacts facts);
  void SetAllFacts(std::vector<TensorFacts> facts) {
    outputs_ = std::move(facts);
  }
  void Set(int output, PartialShape shape) {
    SetFacts(output, {std::move(shape)});
  }
  void SetVariableShape(int output, PartialShape shape) {
    outputs_[output].variable_shape = std::move(shape);
  }
  // Elements that do not suit the output's type and shape are dropped.
  void SetDims(int output, Shape dims, PartialElements elements = {});

  const absl::Status& status() const { return status_; }
  std::vector<TensorFacts> TakeOutputs();

 private:
  const Node& node_;
  std::vector<const TensorFacts*> inputs_;
  std::vector<TensorFacts> outputs_;
  bool trust_hints_;
  CallFollower& calls_;
  absl::Status status_;
};

using ShapeRule = void (*)(ShapeContext&);

using ShapeRules = RulesByOp<ShapeRule>;

// Null if the op has none.
ShapeRule FindShapeRule(const OpSchema& op);

// Rules that several families share.
template <int kInput>
void ShapeOfInput(ShapeContext& context) {
  context.Set(0, context.Input(kInput));
}
template <int kInput>
void ShapeGivenByInput(ShapeContext& context) {
  context.Set(0, context.AsShape(kInput));
}
void BroadcastInputs(ShapeContext& context);
inline void ScalarShape(ShapeContext& context) { context.SetDims(0, {}); }

// One for each file.
void AddArrayRules(ShapeRules& rules);
void AddFlowRules(ShapeRules& rules);
void AddImageRules(ShapeRules& rules);
void AddMathRules(ShapeRules& rules);
void AddNnRules(ShapeRules& rules);
void AddSliceRules(ShapeRules& rules);
void AddTextRules(ShapeRules& rules);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_SHAPES_SHAPE_RULES_H_
