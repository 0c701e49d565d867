#ifndef TROUPE_RUNTIME_GRAPH_GRADIENTS_GRADIENT_STEP_H_
#define TROUPE_RUNTIME_GRAPH_GRADIENTS_GRADIENT_STEP_H_

#include <vector>

#include "runtime/graph/gradients/gradient_builder.h"

namespace troupe {

// What a rule works on: it turns the gradients of one node's outputs into those
// of its inputs. An Output without a node is a gradient that is absent. Errors
// go to the builder.
struct GradientStep {
  // The gradient of an output, or zeros.
  Output Incoming(int index) const {
    return incoming[index].node != nullptr ? incoming[index]
                                           : build.ZerosLike({&node, index});
  }

  GradientBuilder& build;
  Node& node;
  std::vector<Output> incoming;  // By output. At least one is there.
  std::vector<bool> wanted;      // By input. So is at least one of these.
  std::vector<Output> outgoing;  // By input.
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_GRADIENTS_GRADIENT_STEP_H_
