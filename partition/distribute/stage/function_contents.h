#ifndef TROUPE_PARTITION_DISTRIBUTE_STAGE_FUNCTION_CONTENTS_H_
#define TROUPE_PARTITION_DISTRIBUTE_STAGE_FUNCTION_CONTENTS_H_

#include <map>
#include <optional>
#include <set>
#include <string>

#include "runtime/graph/graph.h"

namespace troupe {

// What a node does beyond computing, itself or in any function that it may run.
struct Contents {
  void Add(const Contents& other);

  // Nodes that have one of these in common use the same state, but only if they
  // are on the same device.
  std::set<std::string> state_keys;
  bool writes_variables = false;
  // It uses files or is a member of a collective, so its device matters.
  bool must_stay = false;
};

// Reads each function of a graph's library once. One thread at a time may use
// it, and the graph must outlive it.
class ContentsReader {
 public:
  explicit ContentsReader(const Graph& graph) : graph_(graph) {}

  Contents Of(const Node& node);

 private:
  const Contents& OfFunction(const std::string& name, int depth);

  const Graph& graph_;
  std::map<std::string, Contents> functions_;
};

// The key of the named state that a node of a graph holds, if it holds any.
std::optional<std::string> StateKeyOf(const Node& node);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_STAGE_FUNCTION_CONTENTS_H_
