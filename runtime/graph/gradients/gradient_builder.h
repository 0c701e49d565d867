#ifndef TROUPE_RUNTIME_GRAPH_GRADIENTS_GRADIENT_BUILDER_H_
#define TROUPE_RUNTIME_GRAPH_GRADIENTS_GRADIENT_BUILDER_H_

#include <map>
#include <string>
#include <vector>

#include "runtime/graph/graph.h"

namespace troupe {

// Adds the nodes of a gradient, each named after and placed with the forward
// node that it belongs to. It keeps the first error and then gives stand-ins,
// so that rules need not check. Each node is given as its output 0.
class GradientBuilder {
 public:
  // For one gradient, with the functions that it reads and writes.
  static constexpr int64_t kMaxNodes = 2'000'000;

  // `budget` counts down the nodes that may still be made.
  GradientBuilder(Graph& graph, std::string scope, int64_t& budget);

  // Says which forward node the next nodes belong to.
  void Follow(const Node& forward);

  // The name, if any, is made unique, and the device is as in `spec`.
  Output Add(NodeSpec spec);
  // Asking twice for an op without attributes gives the same node.
  Output Op(const char* op, absl::Span<const Output> inputs,
            const Attributes& attrs = {});
  // Another output of the same node.
  Output Pick(Output first, int index);

  // A scalar, or else a vector.
  Output Numbers(const std::vector<double>& values, bool is_vector,
                 DType dtype);
  Output Int(int64_t value);

  // For a variable's handle, these two go by its value, whose type is `dtype`.
  Output ShapeOf(Output tensor);
  Output ZerosLike(Output tensor, DType dtype = DType::kInvalid);

  Output Total(absl::Span<const Output> terms);

  // Takes `nodes` from the budget.
  void Spend(int64_t nodes);
  Output Fail(const absl::Status& error);
  const absl::Status& status() const { return status_; }

  Graph& graph() const { return graph_; }
  int64_t& budget() const { return budget_; }

 private:
  Output Shared(NodeSpec spec, std::string key);

  Graph& graph_;
  const std::string scope_;
  int64_t& budget_;
  std::string stem_;
  std::string device_;
  std::map<std::string, Output> shared_;
  absl::Status status_;
  Node stand_in_;
};

// Attributes with just this one.
Attributes OneAttribute(const char* name, AttrValue value);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_GRADIENTS_GRADIENT_BUILDER_H_
