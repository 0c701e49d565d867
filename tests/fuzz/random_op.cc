#include <vector>

#include "runtime/graph/codec/attr_proto.h"
#include "runtime/graph/codec/tensor_proto.h"
#include "tests/fuzz/graph_mutator.h"
#include "tests/fuzz/mutate.h"

namespace troupe {
namespace {

// None if the node is malformed, or calls a function.
std::vector<PortType> OutputTypesOf(const pb::NodeDef& node) {
  const OpSchema* schema = BuiltinOps().Find(node.op());
  absl::StatusOr<Attributes> attrs = DecodeAttrs(node.attr());
  if (schema == nullptr || !attrs.ok() ||
      !schema->CompleteAttributes(*attrs).ok())
    return {};
  for (const ArgSchema& output : schema->outputs) {
    if (output.Length(*attrs) > 100) return {};
  }
  return PortTypes(schema->outputs, *attrs);
}

class OpAdder {
 public:
  OpAdder(Choices& choices, pb::RecordedCases::Case& trial)
      : choices_(choices),
        graph_(*trial.mutable_graph()),
        step_(*trial.mutable_step()->rbegin()),
        usual_type_(ChooseType(choices)),
        usual_shape_(ChooseShape(choices)) {}

  void Add(const OpSchema& schema) {
    Attributes attrs;
    for (const AttrSchema& attr : schema.attrs) {
      if (!attr.default_value || choices_.OneIn(3))
        attrs.Set(attr.name, ChooseAttr(attr));
    }
    if (!schema.CompleteAttributes(attrs).ok()) return;
    for (const ArgSchema& input : schema.inputs) {
      if (!input.number_attr.empty())
        attrs.Set(input.number_attr, AttrValue::Int(1 + choices_.Below(3)));
    }
    std::vector<std::string> inputs;
    for (const PortType& type : PortTypes(schema.inputs, attrs))
      inputs.push_back(Input(type));
    inputs.insert(inputs.end(), initializers_.begin(), initializers_.end());
    const std::string name = Node(schema.name, inputs, attrs);
    if (OutputTypesOf(*graph_.node().rbegin()).empty()) {
      step_.add_target(name);
    } else {
      step_.add_fetch()->set_name(name);
    }
  }

 private:
  AttrValue ChooseAttr(const AttrSchema& attr) {
    AttrValue value = {.kind = attr.kind, .is_list = attr.is_list};
    for (int left = attr.is_list ? choices_.Among({4, 1, 2, 5, 0, 3, 8}) : 1;
         left > 0; --left) {
      if (attr.kind == AttrKind::kInt) {
        value.ints.push_back(
            attr.is_list && !choices_.OneIn(4) ? 1 : choices_.Integer());
      } else if (attr.kind == AttrKind::kBool) {
        value.ints.push_back(choices_.Below(2));
      } else if (attr.kind == AttrKind::kType) {
        value.ints.push_back(static_cast<int>(TypeFor(attr)));
      } else if (attr.kind == AttrKind::kFloat) {
        value.floats.push_back(static_cast<float>(choices_.Real()));
      } else if (attr.kind == AttrKind::kString) {
        value.strings.push_back(attr.name == "padding" && !choices_.OneIn(4)
                                    ? choices_.Among({"SAME", "VALID"})
                                    : choices_.Text());
      } else if (attr.kind == AttrKind::kShape) {
        value.shapes.push_back(choices_.OneIn(3) ? PartialShape()
                                                 : PartialShape(InputShape()));
      } else if (attr.kind == AttrKind::kTensor) {
        value.tensors.push_back(Value(usual_type_));
      } else if (graph_.library().function().empty()) {
        value.functions.push_back({"missing"});
      } else {
        value.functions.push_back(
            {choices_.From(graph_.library().function()).signature().name()});
      }
    }
    return value;
  }

  DType TypeFor(const AttrSchema& attr) {
    if (choices_.OneIn(32))
      return choices_.Among({DType::kVariant, DType::kResource});
    if (choices_.OneIn(6)) return ChooseType(choices_);
    // Most other type attributes are those of indices and sizes.
    return attr.name == "T" || attr.name.ends_with("dtype") ||
                   attr.name == "Tparams"
               ? usual_type_
               : choices_.Among({DType::kInt32, DType::kInt64});
  }

  // An op's inputs often must be scalars, or agree with each other.
  Shape InputShape() {
    switch (choices_.Below(6)) {
      case 0:
      case 1:
        return usual_shape_;
      case 2:
        return {};
      case 3:
        return {std::ssize(usual_shape_)};
      case 4:
        return {usual_shape_.empty() ? 1 : choices_.From(usual_shape_)};
      default:
        return ChooseShape(choices_);
    }
  }

  Tensor Value(DType dtype) {
    return ChooseTensor(choices_, dtype, InputShape());
  }

  std::string Node(const std::string& op,
                   const std::vector<std::string>& inputs,
                   const Attributes& attrs) {
    pb::NodeDef& node = *graph_.add_node();
    node.set_name(absl::StrCat("added_", graph_.node_size()));
    node.set_op(op);
    node.mutable_input()->Add(inputs.begin(), inputs.end());
    EncodeAttrs(attrs, *node.mutable_attr());
    return node.name();
  }

  std::vector<std::string> OutputsOfType(const PortType& wanted) const {
    std::vector<std::string> names;
    for (const pb::NodeDef& node : graph_.node()) {
      int index = 0;
      for (const PortType& type : OutputTypesOf(node)) {
        if (type == wanted)
          names.push_back(absl::StrCat(node.name(), ":", index));
        ++index;
      }
    }
    return names;
  }

  std::string Input(const PortType& type) {
    const bool holds_state = type.is_ref || type.dtype == DType::kResource ||
                             type.dtype == DType::kVariant;
    if (choices_.OneIn(holds_state ? 2 : 5)) {
      const std::vector<std::string> existing = OutputsOfType(type);
      if (!existing.empty()) return choices_.From(existing);
    }
    const bool has_constants =
        type.dtype != DType::kResource && type.dtype != DType::kVariant;
    const Tensor value = Value(has_constants ? type.dtype : usual_type_);
    Attributes attrs;
    for (const char* name : {"dtype", "T", "element_dtype"})
      attrs.Set(name, AttrValue::Type(value.dtype()));
    attrs.Set("shape", AttrValue::Shape(PartialShape(value.shape())));
    std::string source = Source(value);
    if (!holds_state) return source;
    if (type.is_ref)
      return Node("Assign", {Node("VariableV2", {}, attrs), source}, attrs);
    if (type.dtype == DType::kVariant) {
      attrs.Set("shape_type", AttrValue::Type(DType::kInt32));
      return Node("TensorListFromTensor", {source, Source(Tensor::Scalar(-1))},
                  attrs);
    }
    std::string variable = Node("VarHandleOp", {}, attrs);
    initializers_.push_back(
        "^" + Node("AssignVariableOp", {variable, source}, attrs));
    return variable;
  }

  // A constant, or a feed whose shape may be known beforehand.
  std::string Source(const Tensor& value) {
    Attributes attrs;
    attrs.Set("dtype", AttrValue::Type(value.dtype()));
    if (choices_.OneIn(2)) {
      attrs.Set("value", AttrValue::OfTensor(value));
      return Node("Const", {}, attrs);
    }
    if (choices_.OneIn(2))
      attrs.Set("shape", AttrValue::Shape(PartialShape(value.shape())));
    pb::RecordedCases::Value& feed = *step_.add_feed();
    feed.set_name(Node("Placeholder", {}, attrs));
    EncodeTensor(value, *feed.mutable_tensor()).IgnoreError();
    return feed.name();
  }

  Choices& choices_;
  pb::GraphDef& graph_;
  pb::RecordedCases::Step& step_;
  const DType usual_type_;
  const Shape usual_shape_;
  std::vector<std::string> initializers_;
};

}  // namespace

void AddRandomOp(Choices& choices, pb::RecordedCases::Case& trial) {
  const std::vector<const OpSchema*> ops = BuiltinOps().All();
  const OpSchema& schema = *choices.From(ops);
  OpAdder(choices, trial).Add(schema);
}

}  // namespace troupe
