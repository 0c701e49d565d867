#ifndef TROUPE_RUNTIME_GRAPH_SHAPES_SHAPE_INFERENCE_H_
#define TROUPE_RUNTIME_GRAPH_SHAPES_SHAPE_INFERENCE_H_

#include <memory>
#include <optional>
#include <vector>

#include "runtime/graph/graph.h"
#include "runtime/graph/shapes/tensor_facts.h"

namespace troupe {

struct ShapeOptions {
  // Believe what no run checks: `_output_shapes`, and the declared shapes of
  // variables, lists and defaulted placeholders. Good for reports, and never
  // for rewriting a graph.
  bool trust_hints = false;
};

// Works out the shapes of a graph's tensors, and the elements of small integer
// ones, in time linear in the graph's size. What it finds holds whenever the
// tensor has a value; it does not say that the tensor is live or that its node
// succeeds. It takes a Placeholder at its `shape`, and an `_Arg` or `_Recv` at
// its `_shape`, if any; no other tensor may be fed. One thread at a time may
// use it.
class ShapeInference {
 public:
  // `graph` must outlive this. Nodes are known by id, so after Graph::Retain
  // start afresh, or if only the newest nodes went, call Update at once.
  explicit ShapeInference(const Graph& graph, ShapeOptions options = {});
  ShapeInference(ShapeInference&&) noexcept;
  ~ShapeInference();

  // Infers the nodes that were added since the last call. One that contradicts
  // its inputs gets unknown outputs, and the rest go on; the first such is
  // returned as INVALID_ARGUMENT, which the caller may ignore.
  absl::Status Update();

  // Infers one node, perhaps again, from what is known of its inputs now.
  absl::Status Infer(const Node& node);

  // Adds the caller's knowledge of an output, for the nodes that are inferred
  // afterwards. A contradiction is INVALID_ARGUMENT and changes nothing.
  absl::Status Refine(Output output, const PartialShape& shape);

  // Puts `facts` in place of what is known of an output.
  void Assume(Output output, TensorFacts facts);

  // These know nothing of a node that has not been inferred.
  const TensorFacts& FactsOf(Output output) const;
  const PartialShape& ShapeOf(Output output) const {
    return FactsOf(output).shape;
  }
  // A Const's value, or an integer tensor whose elements are all known.
  std::optional<Tensor> ConstantValue(Output output) const;

 private:
  class Calls;

  ShapeInference(const Graph& body, ShapeOptions options, Calls* calls,
                 const std::vector<TensorFacts>* arguments);

  std::vector<TensorFacts>& OutputsOf(const Node& node);

  const Graph* graph_;
  ShapeOptions options_;
  std::unique_ptr<Calls> own_calls_;  // Null within a function's body.
  Calls* calls_;
  const std::vector<TensorFacts>* arguments_ = nullptr;
  std::vector<std::vector<TensorFacts>> facts_;  // By node id.
  int updated_ = 0;  // How many nodes Update has seen.
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_SHAPES_SHAPE_INFERENCE_H_
