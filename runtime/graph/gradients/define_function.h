#ifndef TROUPE_RUNTIME_GRAPH_GRADIENTS_DEFINE_FUNCTION_H_
#define TROUPE_RUNTIME_GRAPH_GRADIENTS_DEFINE_FUNCTION_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runtime/graph/gradients/gradient_builder.h"

namespace troupe {

// The part of some graph that lies between these arguments and results.
struct FunctionOutline {
  // Appends an argument, which stands for `tensor`.
  void AddArgument(Output tensor);
  // Appends one that nothing uses.
  void AddUnused(DType dtype) { types.push_back(dtype); }

  std::vector<DType> types;  // Of the arguments.
  // Several tensors may be one argument.
  absl::flat_hash_map<Output, int> arguments;
  std::vector<Output> results;
  std::vector<Node*> effects;
  bool keeps_control_edges = true;
};

// The nodes of its body, in the order of their ids. Edges from the nodes of its
// arguments, and control edges if it keeps none, lead no further.
std::vector<const Node*> NodesOf(const FunctionOutline& outline);

// Adds it to the library of the builder's graph, under a name that starts with
// `stem`. Gives the value for an attribute that names it.
FunctionRef DefineFunction(const FunctionOutline& outline,
                           const std::string& stem, GradientBuilder& build);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_GRADIENTS_DEFINE_FUNCTION_H_
