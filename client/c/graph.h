// What stands behind TF_Graph and TF_Operation.
#ifndef TROUPE_CLIENT_C_GRAPH_H_
#define TROUPE_CLIENT_C_GRAPH_H_

#include <atomic>
#include <deque>
#include <vector>

#include "client/c/status.h"
#include "runtime/core/mutex.h"
#include "runtime/graph/graph.h"
#include "runtime/graph/shapes/shape_inference.h"

struct TF_Operation {
  struct Edge {
    static constexpr int kControl = -1;

    int output;  // Or kControl.
    TF_Input consumer;
  };

  TF_Graph* owner;
  troupe::Node* node;
  // Those that leave it. Guarded by the owner's mutex.
  std::vector<Edge> edges;
};

// A graph that threads may build and read at once. It has an operation for each
// node that was published, and both keep their addresses until it is deleted.
struct TF_Graph {
  // INVALID_ARGUMENT for null, or an operation of another graph.
  absl::StatusOr<troupe::Node*> NodeOf(const TF_Operation* oper) const;

  TF_Operation* OperationOf(const troupe::Node* node)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    return &operations[node->id];
  }
  TF_Output ToC(troupe::Output output) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    return {OperationOf(output.node), output.index};
  }
  absl::StatusOr<troupe::Output> FromC(TF_Output output) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  absl::StatusOr<std::vector<troupe::Output>> FromC(
      absl::Span<const TF_Output> outputs) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  // Call it after adding nodes or functions to `graph`.
  void Publish() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  // Enter and remove, in the operations at their far ends, the edges into
  // `oper`.
  void Link(TF_Operation* oper) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  void Unlink(TF_Operation* oper) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  // Shapes are worked out when first needed. An imported node that contradicts
  // its inputs is left to fail when it runs.
  troupe::ShapeInference& UpdatedShapes() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    shapes.Update().IgnoreError();
    return shapes;
  }

  mutable troupe::Mutex mutex;
  troupe::Graph graph ABSL_GUARDED_BY(mutex);
  std::deque<TF_Operation> operations ABSL_GUARDED_BY(mutex);  // By node id.

  troupe::ShapeInference shapes ABSL_GUARDED_BY(mutex){graph,
                                                       {.trust_hints = true}};

  // As in TensorFlow, an operation may be given any name, and only a session
  // refuses a bad one. This is the first such refusal.
  absl::Status naming ABSL_GUARDED_BY(mutex);

  // For the body of a loop in the making: where the loop goes, and its first
  // values.
  TF_Graph* loop_parent = nullptr;
  std::vector<troupe::Output> loop_inputs;

  // Rises when the graph grows, so that a run can tell without the mutex.
  std::atomic<int64_t> version = 0;
  std::atomic<int> holders = 1;  // The caller, and each session.
};

namespace troupe::c {

// The tensor or control edge that an import's results name.
Output OutputNamed(const Graph& graph, absl::string_view name);

}  // namespace troupe::c

#endif  // TROUPE_CLIENT_C_GRAPH_H_
