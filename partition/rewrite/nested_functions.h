#ifndef TROUPE_PARTITION_REWRITE_NESTED_FUNCTIONS_H_
#define TROUPE_PARTITION_REWRITE_NESTED_FUNCTIONS_H_

#include <map>
#include <string>
#include <vector>

#include "partition/rewrite/calls.h"
#include "runtime/graph/codec/node_bytes.h"

namespace troupe {

// The bodies of the If, Case and While nodes that stay whole, as graphs of
// `_Arg` and `_Retval` nodes with their calls inlined. A body keeps its address
// until it is dropped. It belongs to the thread that makes one plan.
class NestedFunctions {
 public:
  // Builds the bodies that `graph` needs, and theirs in turn, and points the
  // nodes' attributes at them by their names here.
  absl::Status AddFrom(Graph& graph);

  // The same for one If, Case or While node of `graph`.
  absl::Status AddFor(const Graph& graph, Node& node);

  // Adds a body whose nodes already name bodies here, and returns its name,
  // which starts with `base`.
  std::string Add(const std::string& base, FunctionBody body);

  // Drops the bodies that no node of `graph` may run.
  void RetainFor(const Graph& graph);

  std::map<std::string, FunctionBody>& bodies() { return bodies_; }
  const std::map<std::string, FunctionBody>& bodies() const { return bodies_; }

  // The names of the bodies that `node` may run, directly or not.
  std::vector<std::string> NeededBy(const Node& node) const;

 private:
  absl::Status BindUnvisited();
  absl::Status BindNode(const Graph& graph, Node& node);
  absl::StatusOr<FunctionBody*> Instantiate(const Graph& graph,
                                            FunctionRef& function);

  std::map<std::string, FunctionBody> bodies_;
  // By function and attribute values.
  std::map<std::string, std::string> names_;
  std::vector<Graph*> unvisited_;
  ExpansionMeter meter_;  // Of `bodies_` and `names_`.
};

}  // namespace troupe

#endif  // TROUPE_PARTITION_REWRITE_NESTED_FUNCTIONS_H_
