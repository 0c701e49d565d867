#include "partition/rewrite/node_builder.h"

namespace troupe {

Node* NodeBuilder::Add(NodeSpec spec) {
  if (!status_.ok()) return &stand_in_;
  // A node that was read from a file may lack the output that is expected of
  // it.
  for (const Output& input : spec.inputs) {
    status_ = OutputOf(input.node, input.index).status();
    if (!status_.ok()) return &stand_in_;
  }
  spec.name = graph_.UniqueName(
      absl::StrCat(prefix_, "/", spec.name.empty() ? spec.op : spec.name));
  absl::StatusOr<Node*> node = graph_.AddNode(std::move(spec));
  status_ = node.status();
  return node.ok() ? *node : &stand_in_;
}

Output NodeBuilder::Constant(const Tensor& value, std::vector<Node*> after,
                             std::string device) {
  return Value({.op = "Const",
                .attrs = ConstAttributes(value),
                .device = std::move(device),
                .control_inputs = std::move(after)});
}

Attributes ConstAttributes(const Tensor& value) {
  Attributes attrs;
  attrs.Set("dtype", AttrValue::Type(value.dtype()));
  attrs.Set("value", AttrValue::OfTensor(value));
  return attrs;
}

}  // namespace troupe
