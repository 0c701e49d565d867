#ifndef TROUPE_CLUSTER_TRAINING_PREPARE_NODE_DEF_H_
#define TROUPE_CLUSTER_TRAINING_PREPARE_NODE_DEF_H_

#include <string>
#include <vector>

#include "proto/graph.pb.h"
#include "runtime/core/attributes.h"

namespace troupe {

// Adds a node to `graph`, and returns its name.
std::string AddNodeDef(pb::GraphDef& graph, const std::string& name,
                       const std::string& op,
                       const std::vector<std::string>& inputs,
                       const std::vector<Attributes::Entry>& attrs,
                       const std::string& device = "");

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_PREPARE_NODE_DEF_H_
