// The pass that gathers a partition's ops into groups for an accelerator.
#ifndef TROUPE_RUNTIME_STABLEHLO_GROUP_GROUP_H_
#define TROUPE_RUNTIME_STABLEHLO_GROUP_GROUP_H_

#include <vector>

#include "runtime/stablehlo/translate.h"

namespace troupe::hlo {

struct Group {
  Node* node;  // A `_DeviceGroup`, which stands for the body.
  Graph body;  // It has an `_Arg` for each input, and a `_Retval` for each
               // output.
};

struct GroupedGraph {
  // The groups' nodes, and those that stay on the host. Such a node has the
  // reason in its kOnHostAttr, unless it is one that computes nothing.
  Graph graph;
  std::vector<Group> groups;
};

struct GroupOptions {
  const Functions* functions = nullptr;
  Refusals refusals;        // What a translation has refused.
  bool is_partial = false;  // The client sends its feeds in stages.
};

// Groups are as large as they can be without changing what is dead, and without
// making any transfer wait for one that it did not wait for. So each worker can
// group its own partition, and no plan comes to wait for ever.
absl::StatusOr<GroupedGraph> GroupOps(const Graph& graph,
                                      const GroupOptions& options);

// On an `_Arg` of a body: it is given the same tensor in every run.
inline constexpr char kConstantArgAttr[] = "_constant";

}  // namespace troupe::hlo

#endif  // TROUPE_RUNTIME_STABLEHLO_GROUP_GROUP_H_
