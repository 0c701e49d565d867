// What the rule that translates an op sees, and the table of rules.
//
// A rule may refuse anything, and must refuse what the host's kernel would: the
// node then runs on the host, which gives TensorFlow's result or error. What
// only a run can tell, such as whether indices are in range, it has checked.
#ifndef TROUPE_RUNTIME_STABLEHLO_RULE_H_
#define TROUPE_RUNTIME_STABLEHLO_RULE_H_

#include <functional>
#include <optional>
#include <vector>

#include "runtime/graph/ops/rules_by_op.h"
#include "runtime/stablehlo/ops.h"
#include "runtime/stablehlo/translator.h"

// Refuses the node unless the condition holds.
#define TROUPE_REQUIRE(...)                            \
  do {                                                 \
    if (!(__VA_ARGS__)) return ::troupe::hlo::Unfit(); \
  } while (false)

namespace troupe::hlo {

absl::Status Unfit();

// One node's inputs and outputs.
class OpContext {
 public:
  OpContext(Translator& translator, const Node& node, Symbols inputs,
            bool widens)
      : translator_(translator),
        node_(node),
        inputs_(std::move(inputs)),
        widens_(widens) {}

  Translator& translator() const { return translator_; }
  Builder& builder() const { return translator_.builder(); }
  const Node& node() const { return node_; }
  const Attributes& attrs() const { return node_.attrs; }
  int num_inputs() const { return static_cast<int>(inputs_.size()); }
  int num_outputs() const {
    return static_cast<int>(node_.output_types.size());
  }
  DType output_type(int index = 0) const {
    return node_.output_types[index].dtype;
  }

  const Symbols& symbols() const { return inputs_; }
  // Null if the input is of another kind.
  template <typename Kind>
  const Kind* As(int input) const {
    return std::get_if<Kind>(&inputs_[input]);
  }
  // An input that is no tensor fails the builder.
  Value In(int input) const;
  std::vector<Value> Inputs(int begin, int end) const;

  // These need the elements of an input now; see Translator::ElementsOf.
  absl::StatusOr<Tensor> Elements(int input) const;
  absl::StatusOr<Shape> Ints(int input) const;
  absl::StatusOr<Shape> IntVector(int input) const;
  absl::StatusOr<int64_t> Int(int input) const;
  // A scalar that may count from the end of `rank` axes.
  absl::StatusOr<int> Axis(int input, int rank) const;

  // An int32 or int64 input as int64, so that it compares with any size.
  Value Indices(int input) const;

  void Check(Value condition) const { translator_.Check(condition); }
  void CheckIndices(Value indices, int64_t count) const;

  // `indices`, with -1 in place of those that are only padding.
  Value WithoutPadding(Value indices) const;
  void SkipRowsFrom(Value count) { live_rows_ = count; }

  // The value of the variable that an input names, which must have `dtype`.
  absl::StatusOr<Value> Read(int input, DType dtype) const;
  // Gives that variable a value, and the node's reference output, if it has
  // one, the variable. `if_passed` is as in Translator::VariableState.
  absl::Status Write(int input, Value value,
                     std::function<Value(Value)> if_passed = nullptr);

  // Sets the outputs. A float is rounded to its output's type.
  absl::Status Give(Symbols outputs) {
    outputs_ = std::move(outputs);
    return absl::OkStatus();
  }
  absl::Status Give(Value output) { return Give(Symbols{output}); }
  absl::Status GiveValues(const std::vector<Value>& outputs) {
    return Give(Symbols(outputs.begin(), outputs.end()));
  }
  absl::Status GiveInts(const Shape& numbers);  // An int32 or int64 vector.
  // Sets them to what the host's kernel makes of `inputs`.
  absl::Status GiveEvaluated(std::vector<Tensor> inputs);

  absl::StatusOr<Symbols> TakeOutputs();

 private:
  Translator& translator_;
  const Node& node_;
  const Symbols inputs_;
  const bool widens_;
  Value live_rows_;  // None if no input is padded.
  Symbols outputs_;
};

struct Rule {
  std::function<absl::Status(OpContext&)> translate;
  // It sees float16 and bfloat16 inputs as float32, as the host's kernels do.
  bool widens = false;
  // Some inputs may be of types that a module cannot hold.
  bool takes_any_type = false;
};

using Rules = RulesByOp<Rule>;

// Without a function if the op has none.
Rule FindRule(const Node& node);

// Applies `rule` to inputs of which some are Padded, if that is possible.
absl::Status TranslateWithPadding(OpContext& op, const Rule& rule);

// One for each file of rules/.
void AddArithmeticRules(Rules& rules);
void AddBranchRules(Rules& rules);
void AddConvolutionRules(Rules& rules);
void AddExchangeRules(Rules& rules);
void AddImageRules(Rules& rules);
void AddIndexRules(Rules& rules);
void AddJoinRules(Rules& rules);
void AddListRules(Rules& rules);
void AddLoopRules(Rules& rules);
void AddMatrixRules(Rules& rules);
void AddNormalizationRules(Rules& rules);
void AddOptimizerRules(Rules& rules);
void AddPoolingRules(Rules& rules);
void AddProductRules(Rules& rules);
void AddRandomRules(Rules& rules);
void AddReductionRules(Rules& rules);
void AddShapeRules(Rules& rules);
void AddSliceRules(Rules& rules);
void AddUniqueRules(Rules& rules);
void AddVariableRules(Rules& rules);

}  // namespace troupe::hlo

#endif  // TROUPE_RUNTIME_STABLEHLO_RULE_H_
