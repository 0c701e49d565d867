// A host's nodes as a graph, and as a function.
#ifndef TROUPE_CLIENT_CPP_DELEGATE_GRAPH_H_
#define TROUPE_CLIENT_CPP_DELEGATE_GRAPH_H_

#include <string>
#include <vector>

#include "proto/graph.pb.h"
#include "runtime/graph/graph.h"
#include "troupe/delegate.h"

namespace troupe {

struct TranslatedGraph {
  Graph graph;
  std::vector<Output> inputs;  // Of its first nodes, which are Placeholders.
  std::vector<Output> outputs;
  std::vector<Node*> effects;  // Each waits for the one before.
};

// Adds the nodes to the empty graph `base`, with names that start with `scope`.
absl::StatusOr<TranslatedGraph> Translate(const HostGraph& host,
                                          const std::string& scope, Graph base);

pb::FunctionDef ToFunction(const TranslatedGraph& body,
                           const std::string& name);

// INVALID_ARGUMENT unless the host gave `node` a number for each output.
absl::Status CheckOutputCount(const HostNode& node, size_t count);

// "host node 3 (MatMul)", for errors.
std::string DescribeNode(const HostNode& node);

}  // namespace troupe

#endif  // TROUPE_CLIENT_CPP_DELEGATE_GRAPH_H_
