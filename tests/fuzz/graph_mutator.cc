#include "tests/fuzz/graph_mutator.h"

#include <map>
#include <vector>

#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/graph/ops/op_registry.h"
#include "runtime/graph/tensor_name.h"
#include "runtime/kernels/common/convert.h"
#include "tests/fuzz/mutate.h"

namespace troupe {
namespace {

using Case = pb::RecordedCases::Case;
using Nodes = google::protobuf::RepeatedPtrField<pb::NodeDef>;

// Applies `change` to the tensor, unless it is malformed or large.
template <typename Change>
void EditTensor(pb::TensorProto& proto, Change change) {
  const absl::StatusOr<PartialShape> shape = DecodeShape(proto.tensor_shape());
  if (!shape.ok() || NumElements(shape->dims()) > 1 << 17) return;
  absl::StatusOr<Tensor> tensor = DecodeTensor(proto);
  if (!tensor.ok()) return;
  change(*tensor);
  proto.Clear();
  EncodeTensor(*tensor, proto).IgnoreError();
}

void MutateEncoded(Choices& choices, pb::TensorProto& proto) {
  EditTensor(proto, [&](Tensor& tensor) { MutateTensor(choices, tensor); });
}

void MutateAttr(Choices& choices, pb::NodeDef& node) {
  const OpSchema* schema = BuiltinOps().Find(node.op());
  if (schema == nullptr || schema->attrs.empty()) return;
  if (choices.OneIn(16)) {
    // Those that no op declares, but that passes or the executor read.
    const char* name =
        choices.Among({"_class", "_output_shapes", "_shape", "_frame",
                       "_memoize", "_stable_input", "_edge"});
    return MutateProto(choices, (*node.mutable_attr())[name]);
  }
  const AttrSchema& attr = choices.From(schema->attrs);
  pb::AttrValue& value = (*node.mutable_attr())[attr.name];
  if (value.has_tensor()) {
    MutateEncoded(choices, *value.mutable_tensor());
  } else if (attr.is_list || attr.kind == AttrKind::kShape ||
             attr.kind == AttrKind::kFunction) {
    MutateProto(choices, value);
  } else if (attr.kind == AttrKind::kInt) {
    value.set_i(choices.Integer());
  } else if (attr.kind == AttrKind::kFloat) {
    value.set_f(static_cast<float>(choices.Real()));
  } else if (attr.kind == AttrKind::kBool) {
    value.set_b(!value.b());
  } else if (attr.kind == AttrKind::kString) {
    MutateBytes(choices, *value.mutable_s());
  } else {
    value.set_type(EncodeType(ChooseType(choices)));
  }
}

// This may close a cycle, or cross into a loop or a branch.
void Rewire(Choices& choices, Nodes& nodes, pb::NodeDef& node) {
  const pb::NodeDef& other = choices.From(nodes);
  if (node.input().empty() || choices.OneIn(4))
    return node.add_input("^" + other.name());
  const std::string source = other.input().empty() || choices.OneIn(4)
                                 ? other.name()
                                 : choices.From(other.input());
  choices.From(*node.mutable_input()) = source;
}

// To one with as many inputs and outputs, or to a call of any function.
void ChangeOp(Choices& choices, const pb::GraphDef& graph, pb::NodeDef& node) {
  const OpSchema* schema = BuiltinOps().Find(node.op());
  if (schema == nullptr) return;
  for (const AttrSchema& attr : schema->attrs) {
    if (attr.kind != AttrKind::kFunction || attr.is_list ||
        graph.library().function().empty() || choices.OneIn(2))
      continue;
    return (*node.mutable_attr())[attr.name].mutable_func()->set_name(
        choices.From(graph.library().function()).signature().name());
  }
  std::vector<const OpSchema*> alike;
  for (const OpSchema* other : BuiltinOps().All()) {
    const auto is_given = [&](const AttrSchema& attr) {
      return attr.default_value || schema->FindAttr(attr.name) != nullptr;
    };
    if (other->inputs.size() == schema->inputs.size() &&
        other->outputs.size() == schema->outputs.size() &&
        std::all_of(other->attrs.begin(), other->attrs.end(), is_given))
      alike.push_back(other);
  }
  node.set_op(choices.From(alike)->name);
}

// Everywhere outside functions, so that the graph stays well typed.
void ChangeType(Choices& choices, Case& trial) {
  const DType from = choices.Among({DType::kFloat, DType::kInt32});
  const DType to = from == DType::kInt32 && !choices.OneIn(4)
                       ? DType::kInt64
                       : ChooseType(choices);
  const auto convert = [&](Tensor& tensor) {
    if (tensor.dtype() != from) return;
    Tensor converted = Tensor::Allocate(to, tensor.shape()).value();
    SetZero(converted);
    ConvertElements(tensor, converted).IgnoreError();
    tensor = converted;
  };
  for (pb::NodeDef& node : *trial.mutable_graph()->mutable_node()) {
    for (auto& [name, value] : *node.mutable_attr()) {
      if (value.type() == EncodeType(from)) value.set_type(EncodeType(to));
      if (value.has_tensor()) EditTensor(*value.mutable_tensor(), convert);
    }
  }
  for (pb::RecordedCases::Step& step : *trial.mutable_step()) {
    for (pb::RecordedCases::Value& feed : *step.mutable_feed())
      EditTensor(*feed.mutable_tensor(), convert);
  }
}

// Shows the optimiser a step's feeds: their shapes, or for some their values.
void RevealFeeds(Choices& choices, pb::GraphDef& graph,
                 pb::RecordedCases::Step& step) {
  std::map<std::string, pb::NodeDef*> placeholders;
  for (pb::NodeDef& node : *graph.mutable_node()) {
    if (node.op() == "Placeholder") placeholders[node.name()] = &node;
  }
  for (int i = step.feed_size() - 1; i >= 0; --i) {
    pb::NodeDef* node =
        placeholders[std::string(TensorName::Parse(step.feed(i).name()).node)];
    if (node == nullptr) continue;
    auto& attrs = *node->mutable_attr();
    const pb::TensorProto& value = step.feed(i).tensor();
    *attrs["shape"].mutable_shape() = value.tensor_shape();
    if (choices.OneIn(3)) continue;
    node->set_op("Const");
    *attrs["value"].mutable_tensor() = value;
    step.mutable_feed()->DeleteSubrange(i, 1);
  }
}

void MutateNode(Choices& choices, pb::GraphDef& graph) {
  Nodes& nodes =
      graph.library().function_size() > 0 && choices.OneIn(2)
          ? *choices.From(*graph.mutable_library()->mutable_function())
                 .mutable_node_def()
          : *graph.mutable_node();
  if (nodes.empty()) return;
  // A recorded graph ends with the op that it is about.
  pb::NodeDef& node = choices.OneIn(2) ? choices.From(nodes) : *nodes.rbegin();
  switch (choices.Below(8)) {
    case 0:
      return Rewire(choices, nodes, node);
    case 1:
      return ChangeOp(choices, graph, node);
    case 2:
      for (pb::NodeDef& each : nodes)
        each.set_device(choices.Among({"", "/task:0", "/task:1"}));
      return;
    default:
      return MutateAttr(choices, node);
  }
}

}  // namespace

void MutateCase(Choices& choices, Case& trial) {
  pb::RecordedCases::Step& step = choices.From(*trial.mutable_step());
  const int kind = choices.Below(16);
  if (kind < 5 && !step.feed().empty()) {
    MutateEncoded(choices,
                  *choices.From(*step.mutable_feed()).mutable_tensor());
  } else if (kind < 11) {
    MutateNode(choices, *trial.mutable_graph());
  } else if (kind < 13) {
    RevealFeeds(choices, *trial.mutable_graph(), step);
  } else if (kind == 13) {
    ChangeType(choices, trial);
  } else if (kind == 14) {
    AddRandomOp(choices, trial);
  } else {
    MutateProto(choices, *trial.mutable_graph());
  }
}

}  // namespace troupe
