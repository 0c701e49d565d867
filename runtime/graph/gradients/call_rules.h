#ifndef TROUPE_RUNTIME_GRAPH_GRADIENTS_CALL_RULES_H_
#define TROUPE_RUNTIME_GRAPH_GRADIENTS_CALL_RULES_H_

#include "runtime/graph/gradients/backward_pass.h"

namespace troupe {

// Differentiates a call, an If, a Case or a While. False for any other node.
bool ApplyCallRule(GradientStep& step, BackwardPass& pass);

// Puts a While in the place of each outermost loop of Enter, Merge, Switch,
// NextIteration and Exit nodes that one of `exits` leaves, so that loops of
// both styles have one rule. UNIMPLEMENTED for a loop of another form.
absl::Status SupersedeFrameLoops(absl::Span<Node* const> exits,
                                 BackwardPass& pass);

// For the rule of While, which has a file of its own.
void ApplyLoopRule(GradientStep& step, BackwardPass& pass);

// The functions that an attribute of the node names.
std::vector<FunctionRef> FunctionsIn(const Node& node, const char* attr);

// Adds `spec`, whose first outputs are those of the step's node, in that node's
// place.
Output AddTapedCopy(NodeSpec spec, const GradientStep& step,
                    BackwardPass& pass);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_GRADIENTS_CALL_RULES_H_
