#include "cluster/training/prepare/node_def.h"

#include "runtime/graph/codec/attr_proto.h"

namespace troupe {

std::string AddNodeDef(pb::GraphDef& graph, const std::string& name,
                       const std::string& op,
                       const std::vector<std::string>& inputs,
                       const std::vector<Attributes::Entry>& attrs,
                       const std::string& device) {
  pb::NodeDef& node = *graph.add_node();
  node.set_name(name);
  node.set_op(op);
  node.set_device(device);
  node.mutable_input()->Add(inputs.begin(), inputs.end());
  for (const auto& [key, value] : attrs)
    EncodeAttr(value, (*node.mutable_attr())[key]);
  return name;
}

}  // namespace troupe
