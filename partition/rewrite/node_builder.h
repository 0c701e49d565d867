#ifndef TROUPE_PARTITION_REWRITE_NODE_BUILDER_H_
#define TROUPE_PARTITION_REWRITE_NODE_BUILDER_H_

#include <string>
#include <utility>
#include <vector>

#include "runtime/graph/graph.h"

namespace troupe {

// Adds the nodes of a pass's own making. It keeps the first error and then
// gives stand-in nodes, so that a pass checks once, at its end. The graph must
// outlive it, and belongs to the calling thread meanwhile.
class NodeBuilder {
 public:
  // Nodes are named "prefix/name", or after their op, made unique.
  NodeBuilder(Graph& graph, std::string prefix)
      : graph_(graph), prefix_(std::move(prefix)) {}

  Node* Add(NodeSpec spec);
  Output Value(NodeSpec spec) { return {Add(std::move(spec)), 0}; }
  Output Identity(Output input, std::vector<Node*> after = {}) {
    return Value({.op = "Identity",
                  .inputs = {input},
                  .control_inputs = std::move(after)});
  }
  Output Constant(const Tensor& value, std::vector<Node*> after = {},
                  std::string device = "");

  const absl::Status& status() const { return status_; }

 private:
  Graph& graph_;
  const std::string prefix_;
  absl::Status status_;
  Node stand_in_;
};

// The attributes of a Const node.
Attributes ConstAttributes(const Tensor& value);

}  // namespace troupe

#endif  // TROUPE_PARTITION_REWRITE_NODE_BUILDER_H_
