#ifndef TROUPE_CLUSTER_STATE_STATE_HOLDER_H_
#define TROUPE_CLUSTER_STATE_STATE_HOLDER_H_

#include <optional>
#include <string>
#include <vector>

#include "proto/graph.pb.h"
#include "runtime/core/attributes.h"

namespace troupe {

// In a training job's checkpoint: the key that marks it as one, and what comes
// before the key of each StateHolder::Part.
inline constexpr char kJobHeaderKey[] = "troupe/job";
inline constexpr char kJobVariables[] = "variables/";

// A node whose state outlasts a step and changes: a variable or a mutable
// table.
struct StateHolder {
  // One tensor of the state. A table has two, its keys and its values.
  struct Part {
    std::string key;  // In a checkpoint, as TensorFlow 1 names it.
    DType dtype = DType::kInvalid;
    PartialShape shape;
  };

  static std::optional<StateHolder> Of(const pb::NodeDef& node);
  static std::vector<StateHolder> AllIn(const pb::GraphDef& graph);

  bool is_table() const { return parts.size() == 2; }

  // Whether a checkpoint can hold its parts.
  bool CanBeSaved() const;

  // Each of these adds nodes whose names start with `name`.

  // For a variable, a bool that says whether it has a value. A table always
  // has.
  std::string AddProbe(pb::GraphDef& graph, const std::string& name) const;
  // Returns a tensor for each part.
  std::vector<std::string> AddReader(pb::GraphDef& graph,
                                     const std::string& name) const;
  // Returns a placeholder for each part.
  std::vector<std::string> AddFeeds(pb::GraphDef& graph,
                                    const std::string& name) const;
  // Returns the node that replaces the state with the tensors `values`.
  std::string AddWriter(pb::GraphDef& graph, const std::string& name,
                        const std::vector<std::string>& values) const;

  std::string node;
  std::string resource;       // The same for all nodes that share this state.
  bool is_reference = false;  // Its output is one, and not a handle.
  std::vector<Part> parts;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_STATE_STATE_HOLDER_H_
