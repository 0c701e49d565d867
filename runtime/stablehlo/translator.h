#ifndef TROUPE_RUNTIME_STABLEHLO_TRANSLATOR_H_
#define TROUPE_RUNTIME_STABLEHLO_TRANSLATOR_H_

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "runtime/graph/node_evaluator.h"
#include "runtime/stablehlo/symbol.h"

namespace troupe::hlo {

inline constexpr char kLengthIsOpen[] =
    "only a run knows the length of its result";

// Walks graphs, and has each node's rule print it. What depends only on shapes
// and constants is worked out by the host's kernels instead. It belongs to one
// thread.
class Translator {
 public:
  // A variable as the nodes so far have left it.
  struct VariableState {
    Value value;  // None if it has none.
    // If set, it gives the same more cheaply than a choice between the old and
    // the new would: the value if its argument holds, and else the old one.
    std::function<Value(Value)> if_passed;
    const Node* writer = nullptr;  // The last, in the group's own body.
  };

  Translator(const std::vector<GroupInput>& inputs,
             const TranslateOptions& options);

  // Translates the group's body. Its results hold only if there are no
  // refusals.
  absl::StatusOr<Symbols> TranslateGroup(const Graph& body, Refusals& refusals);

  // Translates a function of the plan, into the current block.
  absl::StatusOr<Symbols> Call(const FunctionRef& function, Symbols args);

  // A value's elements, for a rule that needs them to know a shape. If they
  // come from the group's inputs, the module holds only for those inputs.
  absl::StatusOr<Tensor> ElementsOf(Value value);

  // Runs a node's host kernel, as NodeEvaluator does.
  absl::StatusOr<std::vector<Tensor>> Evaluate(const Node& node,
                                               std::vector<Tensor> inputs) {
    return evaluator_.Evaluate(node, std::move(inputs));
  }

  // The run goes to the host unless all of `condition` is true.
  void Check(Value condition);
  // The nodes of the group's own body that have checks, and whether those pass.
  const std::vector<std::pair<const Node*, Value>>& verdicts() const {
    return verdicts_;
  }

  // Three uint64: the key and the counter at which a stateful random node's
  // next `blocks` start.
  absl::StatusOr<Value> Draw(const Node& node, uint64_t blocks);

  VariableState& variable(Handle handle) { return variables_[handle.variable]; }
  void Write(Handle handle, Value value,
             std::function<Value(Value)> if_passed = nullptr);

  // The variables and the checks, for a region to carry beside its own values.
  Symbols State() const;
  void SetState(absl::Span<const Symbol> state);

  // While one exists, what is translated may run any number of times.
  class Region {
   public:
    Region(Translator& translator, Block& block)
        : scope_(translator.builder_, block), depth_(translator.region_depth_) {
      ++depth_;
    }
    ~Region() { --depth_; }
    Region(const Region&) = delete;
    Region& operator=(const Region&) = delete;

   private:
    const Builder::Scope scope_;
    int& depth_;
  };

  // The node of the group's own body that is being translated.
  const Node& current() const { return *current_; }
  Builder& builder() { return builder_; }
  // What the module may be given, in the order in which they were made.
  const std::vector<std::pair<Value, Source>>& given() const { return given_; }
  const std::vector<VariableState>& variables() const { return variables_; }
  const std::vector<Module::Draw>& draws() const { return draws_; }
  const std::set<int>& deciding_inputs() const { return deciding_inputs_; }

 private:
  // The elements that a small value has in the run that is being translated,
  // and the group's inputs on which they depend.
  struct Sample {
    Tensor elements;
    std::set<int> inputs;
  };

  Symbol Given(const GroupInput& input, int index);
  Symbol Constant(const Tensor& tensor);
  // Without `refusals`, the first node that fails ends it.
  absl::StatusOr<Symbols> Walk(const Graph& graph, const Symbols& args,
                               Refusals* refusals);
  absl::StatusOr<Symbols> TranslateNode(const Node& node, Symbols inputs);
  std::optional<std::vector<Sample>> TryToEvaluate(const Node& node,
                                                   const Symbols& inputs);
  void Refuse(const Node& node, const Symbols& inputs, const absl::Status& why,
              Refusals& refusals);

  const TranslateOptions& options_;
  Builder builder_;
  NodeEvaluator evaluator_;
  Symbols args_;
  std::vector<std::pair<Value, Source>> given_;
  std::vector<VariableState> variables_;  // By the index of the input.
  Value passed_;                          // Of the current node.
  std::vector<std::pair<const Node*, Value>> verdicts_;
  std::vector<Module::Draw> draws_;

  absl::flat_hash_map<int, Sample> samples_;  // By the value's id.
  std::set<int> deciding_inputs_;
  // The nodes of the group's own body that made values, by the value's id.
  absl::flat_hash_map<int, const Node*> makers_;
  Value wanted_;  // The last whose elements were needed and unknown.
  const Node* current_ = nullptr;

  int region_depth_ = 0;
  int call_depth_ = 0;
  int64_t nested_nodes_ = 0;
};

}  // namespace troupe::hlo

#endif  // TROUPE_RUNTIME_STABLEHLO_TRANSLATOR_H_
