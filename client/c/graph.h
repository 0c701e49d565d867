// What stands behind TF_Graph and TF_Operation.
#ifndef TROUPE_CLIENT_C_GRAPH_H_
#define TROUPE_CLIENT_C_GRAPH_H_

#include <atomic>
#include <deque>
#include <mutex>
#include <vector>

#include "client/c/status.h"
#include "runtime/graph/graph.h"

struct TF_Operation {
  struct Edge {
    static constexpr int kControl = -1;

    int output;  // Or kControl.
    TF_Input consumer;
  };

  TF_Graph* owner;
  troupe::Node* node;
  std::vector<Edge>
      edges;  // Those that leave it. Guarded by the owner's mutex.
};

struct TF_Graph {
  // These four need the mutex.
  TF_Operation* OperationOf(const troupe::Node* node) {
    return &operations[node->id];
  }
  TF_Output ToC(troupe::Output output) {
    return {OperationOf(output.node), output.index};
  }
  absl::StatusOr<troupe::Output> FromC(TF_Output output) const;
  // Call it after adding nodes or functions to `graph`.
  void Publish();

  // These need no lock. INVALID_ARGUMENT for null, or an operation of another
  // graph.
  absl::StatusOr<troupe::Node*> NodeOf(const TF_Operation* oper) const;

  mutable std::mutex mutex;
  troupe::Graph graph;
  std::deque<TF_Operation> operations;  // By node id.

  // Rises when the graph grows, so that a run can tell without the mutex.
  std::atomic<int64_t> version = 0;
  std::atomic<int> holders = 1;  // The caller, and each session.
};

namespace troupe::c {

// The tensor or control edge that an import's results name.
Output OutputNamed(const Graph& graph, absl::string_view name);

}  // namespace troupe::c

#endif  // TROUPE_CLIENT_C_GRAPH_H_
