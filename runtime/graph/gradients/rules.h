// The gradient of each op that runs no function. Most are formulas in
// rules.txt, and the rest are code.
#ifndef TROUPE_RUNTIME_GRAPH_GRADIENTS_RULES_H_
#define TROUPE_RUNTIME_GRAPH_GRADIENTS_RULES_H_

#include "runtime/graph/gradients/gradient_step.h"

namespace troupe {

// Fails with UNIMPLEMENTED if the op has no rule for a wanted input.
void ApplyOpRule(GradientStep& step);

// For a node or function whose author chose the gradient of this name.
absl::Status CustomGradientError(const std::string& name);

// Whether it has a custom gradient that may lead to tensors which it does not
// take. Inlining leaves such a node for each result of a function or IdentityN.
bool HidesItsInputs(const Node& node);

// Whether its outputs count as constants.
bool StopsGradients(const Node& node);

// Whether it gives only sizes of its inputs.
bool OnlyMeasures(const Node& node);

// For rules.cc.
void ApplyEinsumRule(GradientStep& step);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_GRADIENTS_RULES_H_
