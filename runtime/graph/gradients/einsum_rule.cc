// The gradient of one operand of an Einsum is another Einsum, of the result's
// gradient and the other operand.
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "runtime/graph/gradients/formula.h"
#include "runtime/graph/gradients/rules.h"

namespace troupe {
namespace {

// Here an ellipsis is the one character '.'.
Output Contract(GradientBuilder& build, absl::Span<const Output> operands,
                const std::string& equation) {
  return build.Op(
      "Einsum", operands,
      OneAttribute("equation", AttrValue::String(absl::StrReplaceAll(
                                   equation, {{".", "..."}}))));
}

Output OperandGradient(GradientStep& step, int operand,
                       const std::vector<std::string>& labels,
                       const std::string& result) {
  GradientBuilder& build = step.build;
  const Output x = step.node.inputs[operand];
  const bool broadcasts = absl::StrContains(result, '.');
  std::string own = labels[operand];
  if (broadcasts && !absl::StrContains(own, '.')) own.insert(0, ".");

  std::vector<Output> operands = {step.incoming[0]};
  std::string given = result;
  if (labels.size() == 2) {
    operands.push_back(
        ApplyHelper("conj", {step.node.inputs[1 - operand]}, step));
    given += "," + labels[1 - operand];
  }
  std::string kept;
  for (const char label : own) {
    if (absl::StrContains(given, label) && !absl::StrContains(kept, label))
      kept += label;
  }
  Output gradient = Contract(build, operands, given + "->" + kept);
  if (kept != own) {
    // Ones bring back the axes that were summed alone, and the diagonals.
    gradient = Contract(build, {gradient, ApplyHelper("ones", {x}, step)},
                        absl::StrCat(kept, ",", labels[operand], "->", own));
  }
  if (!broadcasts || labels.size() == 1) return gradient;
  return ApplyHelper(
      "fit_ellipsis",
      {gradient, x, build.Int(static_cast<int64_t>(own.find('.'))),
       build.Int(std::ssize(own) - 1)},
      step);
}

}  // namespace

void ApplyEinsumRule(GradientStep& step) {
  std::string equation = absl::StrReplaceAll(step.node.attrs.String("equation"),
                                             {{"...", "."}, {" ", ""}});
  const size_t arrow = equation.find("->");
  const std::string result =
      arrow != std::string::npos ? equation.substr(arrow + 2) : "";
  equation = equation.substr(0, arrow);
  // Ellipses that the result lacks must stand for nothing.
  if (!absl::StrContains(result, '.')) std::erase(equation, '.');
  std::vector<std::string> labels;
  for (absl::string_view part : absl::StrSplit(equation, ','))
    labels.emplace_back(part);
  if (arrow == std::string::npos || labels.size() > 2 ||
      labels.size() != step.node.inputs.size()) {
    step.build.Fail(InvalidArgument("its equation does not fit its inputs"));
    return;
  }
  for (int i = 0; i < std::ssize(labels); ++i) {
    if (step.wanted[i])
      step.outgoing[i] = OperandGradient(step, i, labels, result);
  }
}

}  // namespace troupe
