#include "runtime/graph/gradients/rules.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "runtime/graph/codec/custom_gradient.h"
#include "runtime/graph/gradients/formula.h"
#include "runtime/graph/gradients/gradients.h"

namespace troupe {
namespace {

void ForwardGradients(GradientStep& step) { step.outgoing = step.incoming; }

// Only the input that arrived gets the gradient. For the others it is dead.
void MergeGradient(GradientStep& step) {
  GradientBuilder& build = step.build;
  for (int i = 0; i < std::ssize(step.wanted); ++i) {
    if (!step.wanted[i] || step.incoming[0].node == nullptr) continue;
    const Output arrived = build.Op("Equal", {{&step.node, 1}, build.Int(i)});
    step.outgoing[i] =
        build.Pick(build.Op("Switch", {step.incoming[0], arrived}), 1);
  }
}

// The zeros for an output are dead when that is.
void SwitchGradient(GradientStep& step) {
  DType dtype = DType::kInvalid;
  for (const Output& gradient : step.incoming) {
    if (gradient.node != nullptr) dtype = gradient.type().dtype;
  }
  std::vector<Output> branches = step.incoming;
  for (int i = 0; i < std::ssize(branches); ++i) {
    if (branches[i].node == nullptr)
      branches[i] = step.build.ZerosLike({&step.node, i}, dtype);
  }
  step.outgoing[0] = step.build.Op("Merge", branches);
}

// Of the rows that go to one place, only the last has an effect.
void StitchGradient(GradientStep& step) {
  GradientBuilder& build = step.build;
  const size_t count = step.node.inputs.size() / 2;
  std::vector<Output> numbered(step.node.inputs.begin(),
                               step.node.inputs.end());
  Output start = build.Int(0);
  for (size_t i = 0; i < count; ++i) {
    const Output indices = numbered[i];
    const Output end = build.Op("AddV2", {start, build.Op("Size", {indices})});
    numbered[count + i] =
        build.Op("Reshape", {build.Op("Range", {start, end, build.Int(1)}),
                             build.ShapeOf(indices)});
    start = end;
  }
  const Output last = build.Op("DynamicStitch", numbered);
  for (size_t i = count; i < 2 * count; ++i) {
    if (!step.wanted[i]) continue;
    step.outgoing[i] = ApplyHelper(
        "unstitch", {step.incoming[0], numbered[i - count], numbered[i], last},
        step);
  }
}

struct CodedRule {
  absl::string_view ops;
  void (*apply)(GradientStep&);
};

constexpr CodedRule kCodedRules[] = {
    {"Identity IdentityN PlaceholderWithDefault", ForwardGradients},
    {"Merge", MergeGradient},
    {"Switch RefSwitch _SwitchN", SwitchGradient},
    {"DynamicStitch ParallelDynamicStitch", StitchGradient},
    {"Einsum", ApplyEinsumRule},
};

const CodedRule* FindCodedRule(const std::string& op) {
  for (const CodedRule& rule : kCodedRules) {
    for (absl::string_view name : absl::StrSplit(rule.ops, ' ')) {
      if (name == op) return &rule;
    }
  }
  return nullptr;
}

// Whether it is x * sigmoid(beta * x). tf.nn.silu gives that a custom gradient
// only to save memory.
bool IsSwish(Output tensor) {
  const auto is = [](Output of, const char* op) { return of.node->op == op; };
  if (!is(tensor, "Mul") || !is(tensor.node->inputs[1], "Sigmoid"))
    return false;
  const Output scaled = tensor.node->inputs[1].node->inputs[0];
  return is(scaled, "Mul") && scaled.node->inputs[1] == tensor.node->inputs[0];
}

bool HasOrdinaryGradient(const GradientStep& step) {
  const std::string chosen = step.node.attrs.String(kCustomGradientAttr);
  if (chosen.empty() || chosen == step.node.op) return true;
  if (!step.node.traits().forwards) return false;
  for (size_t i = 0; i < step.incoming.size(); ++i) {
    if (step.incoming[i].node != nullptr && !IsSwish(step.node.inputs[i]))
      return false;
  }
  return true;
}

}  // namespace

void ApplyOpRule(GradientStep& step) {
  const Node& node = step.node;
  if (node.schema == nullptr) {
    step.build.Fail(Unimplemented("Troupe does not know the op"));
  } else if (HasOrdinaryGradient(step)) {
    if (const CodedRule* rule = FindCodedRule(node.op)) {
      rule->apply(step);
    } else if (!ApplyFormulas(step)) {
      step.build.Fail(Unimplemented("no gradient is defined for the op ",
                                    node.op,
                                    "; put a StopGradient after it "
                                    "to treat its results as constants"));
    }
  } else if (node.attrs.String(kCustomGradientAttr) == "Identity" &&
             node.inputs.size() == 1 && node.traits().is_elementwise() &&
             node.input_types == node.output_types) {
    ForwardGradients(step);
  } else {
    step.build.Fail(
        CustomGradientError(node.attrs.String(kCustomGradientAttr)));
  }
}

absl::Status CustomGradientError(const std::string& name) {
  return Unimplemented(
      "it has the custom gradient '", name,
      "', which Troupe cannot use; export the model with its training step");
}

bool HidesItsInputs(const Node& node) {
  if (node.op != "Identity") return false;
  const std::string chosen = node.attrs.String(kCustomGradientAttr);
  return !chosen.empty() && chosen != node.op && !IsSwish(node.inputs[0]);
}

bool StopsGradients(const Node& node) {
  return IsListedAsConstant(node.op) &&
         node.attrs.Find(kCustomGradientAttr) == nullptr;
}

bool OnlyMeasures(const Node& node) {
  return (node.traits().shape_only && !node.traits().is_elementwise()) ||
         node.op == "VariableShape" || node.op == "TensorListLength" ||
         node.op == "TensorListElementShape";
}

std::vector<std::string> OpsWithGradientRules() {
  std::vector<std::string> ops = OpsWithFormulas();
  for (const CodedRule& rule : kCodedRules) {
    for (absl::string_view name : absl::StrSplit(rule.ops, ' '))
      ops.emplace_back(name);
  }
  std::ranges::sort(ops);
  return ops;
}

}  // namespace troupe
