// Applies the formulas of rules.txt, which describes their notation.
#ifndef TROUPE_RUNTIME_GRAPH_GRADIENTS_FORMULA_H_
#define TROUPE_RUNTIME_GRAPH_GRADIENTS_FORMULA_H_

#include <string>
#include <vector>

#include "runtime/graph/gradients/gradient_step.h"

namespace troupe {

// False if the op has none.
bool ApplyFormulas(GradientStep& step);

// Calls one of the file's helpers.
Output ApplyHelper(const char* name, absl::Span<const Output> arguments,
                   GradientStep& step);

bool IsListedAsConstant(const std::string& op);

// Those that are listed as constant too.
std::vector<std::string> OpsWithFormulas();

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_GRADIENTS_FORMULA_H_
