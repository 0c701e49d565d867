#ifndef TROUPE_PARTITION_DISTRIBUTE_REPLICATE_COPY_NODES_H_
#define TROUPE_PARTITION_DISTRIBUTE_REPLICATE_COPY_NODES_H_

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/graph/function_body.h"
#include "runtime/graph/graph.h"

namespace troupe {

// Copies the nodes that `is_copied` marks by id, with `prefix` before their
// names. The copies use each other where the originals do, and keep the
// originals' state. Returns what stands for each of those ids: its copy, or
// else the node itself.
absl::StatusOr<std::vector<Node*>> CopyNodes(
    Graph& graph, const std::vector<bool>& is_copied, const std::string& prefix,
    absl::FunctionRef<absl::StatusOr<std::string>(const Node&)> device_of_copy);

// Puts `copies`, each from CopyNodes, in the place of their originals, and
// drops those and the copies that nothing needs. A node that was not copied
// takes its values from the first copy, and waits for all.
void ReplaceByCopies(Graph& graph, const std::vector<bool>& is_copied,
                     const std::vector<std::vector<Node*>>& copies,
                     const std::vector<Node*>& roots);

// The nodes that must run though nothing uses them.
std::vector<Node*> FinalNodes(const Graph& graph);

FunctionBody CloneBody(const FunctionBody& body);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_REPLICATE_COPY_NODES_H_
