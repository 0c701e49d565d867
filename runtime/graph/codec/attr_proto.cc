#include "runtime/graph/codec/attr_proto.h"

#include <utility>

#include "runtime/graph/codec/tensor_proto.h"

namespace troupe {
namespace {

absl::StatusOr<FunctionRef> DecodeFunctionRef(const pb::NameAttrList& proto) {
  TROUPE_ASSIGN_OR_RETURN(Attributes attrs, DecodeAttrs(proto.attr()));
  return FunctionRef{proto.name(), std::move(attrs)};
}

void EncodeFunctionRef(const FunctionRef& function, pb::NameAttrList& proto) {
  proto.set_name(function.name);
  EncodeAttrs(function.attrs, *proto.mutable_attr());
}

absl::StatusOr<AttrValue> DecodeList(const pb::AttrValue::ListValue& list) {
  AttrValue value = {.is_list = true};
  if (!list.i().empty()) {
    value = AttrValue::Ints({list.i().begin(), list.i().end()});
  } else if (!list.s().empty()) {
    value = AttrValue::Strings({list.s().begin(), list.s().end()});
  } else if (!list.f().empty()) {
    value.kind = AttrKind::kFloat;
    value.floats.assign(list.f().begin(), list.f().end());
  } else if (!list.b().empty()) {
    value.kind = AttrKind::kBool;
    value.ints.assign(list.b().begin(), list.b().end());
  } else if (!list.type().empty()) {
    value.kind = AttrKind::kType;
    for (int type : list.type())
      value.ints.push_back(static_cast<int64_t>(DecodeType(type)));
  } else if (!list.shape().empty()) {
    value.kind = AttrKind::kShape;
    for (const auto& shape : list.shape()) {
      TROUPE_ASSIGN_OR_RETURN(value.shapes.emplace_back(), DecodeShape(shape));
    }
  } else if (!list.tensor().empty()) {
    value.kind = AttrKind::kTensor;
    for (const auto& tensor : list.tensor()) {
      TROUPE_ASSIGN_OR_RETURN(value.tensors.emplace_back(),
                              DecodeTensor(tensor));
    }
  } else if (!list.func().empty()) {
    value.kind = AttrKind::kFunction;
    for (const auto& function : list.func()) {
      TROUPE_ASSIGN_OR_RETURN(value.functions.emplace_back(),
                              DecodeFunctionRef(function));
    }
  }
  return value;
}

template <typename T>
absl::StatusOr<AttrValue> Wrap(absl::StatusOr<T> decoded,
                               AttrValue (*make)(T)) {
  if (!decoded.ok()) return decoded.status();
  return make(*std::move(decoded));
}

absl::StatusOr<AttrValue> DecodeSupported(const pb::AttrValue& proto) {
  switch (proto.value_case()) {
    case pb::AttrValue::kList:
      return DecodeList(proto.list());
    case pb::AttrValue::kS:
      return AttrValue::String(proto.s());
    case pb::AttrValue::kI:
      return AttrValue::Int(proto.i());
    case pb::AttrValue::kF:
      return AttrValue::Float(proto.f());
    case pb::AttrValue::kB:
      return AttrValue::Bool(proto.b());
    case pb::AttrValue::kType:
      return AttrValue::Type(DecodeType(proto.type()));
    case pb::AttrValue::kShape:
      return Wrap(DecodeShape(proto.shape()), &AttrValue::Shape);
    case pb::AttrValue::kTensor:
      return Wrap(DecodeTensor(proto.tensor()), &AttrValue::OfTensor);
    case pb::AttrValue::kFunc:
      return Wrap(DecodeFunctionRef(proto.func()), &AttrValue::Function);
    case pb::AttrValue::kPlaceholder:
      return AttrValue{.kind = AttrKind::kPlaceholder,
                       .strings = {proto.placeholder()}};
    case pb::AttrValue::VALUE_NOT_SET:
      break;
  }
  return AttrValue();
}

// Tensors in attributes were decoded or folded, so they can be encoded.
void EncodeList(const AttrValue& value, pb::AttrValue::ListValue& list) {
  for (int64_t number : value.ints) {
    if (value.kind == AttrKind::kInt) list.add_i(number);
    if (value.kind == AttrKind::kBool) list.add_b(number != 0);
    if (value.kind == AttrKind::kType)
      list.add_type(static_cast<pb::DataType>(number));
  }
  for (float number : value.floats) list.add_f(number);
  for (const std::string& text : value.strings) list.add_s(text);
  for (const PartialShape& shape : value.shapes)
    EncodeShape(shape, *list.add_shape());
  for (const Tensor& tensor : value.tensors)
    EncodeTensor(tensor, *list.add_tensor()).IgnoreError();
  for (const FunctionRef& function : value.functions)
    EncodeFunctionRef(function, *list.add_func());
}

}  // namespace

absl::StatusOr<AttrValue> DecodeAttr(const pb::AttrValue& proto) {
  absl::StatusOr<AttrValue> value = DecodeSupported(proto);
  if (absl::IsUnimplemented(value.status())) {
    return AttrValue{.kind = AttrKind::kOpaque,
                     .strings = {proto.SerializeAsString()}};
  }
  return value;
}

void EncodeAttr(const AttrValue& value, pb::AttrValue& proto) {
  if (value.is_list) return EncodeList(value, *proto.mutable_list());
  switch (value.kind) {
    case AttrKind::kInt:
      return proto.set_i(value.ints[0]);
    case AttrKind::kFloat:
      return proto.set_f(value.floats[0]);
    case AttrKind::kBool:
      return proto.set_b(value.ints[0] != 0);
    case AttrKind::kType:
      return proto.set_type(static_cast<pb::DataType>(value.ints[0]));
    case AttrKind::kString:
      return proto.set_s(value.strings[0]);
    case AttrKind::kShape:
      return EncodeShape(value.shapes[0], *proto.mutable_shape());
    case AttrKind::kTensor:
      return EncodeTensor(value.tensors[0], *proto.mutable_tensor())
          .IgnoreError();
    case AttrKind::kFunction:
      return EncodeFunctionRef(value.functions[0], *proto.mutable_func());
    case AttrKind::kPlaceholder:
      return proto.set_placeholder(value.strings[0]);
    case AttrKind::kOpaque:
      proto.ParseFromString(value.strings[0]);
      break;
    case AttrKind::kNone:
      break;
  }
}

absl::StatusOr<Attributes> DecodeAttrs(const AttrMapProto& protos) {
  Attributes attrs;
  for (const auto& [name, proto] : protos) {
    absl::StatusOr<AttrValue> value = DecodeAttr(proto);
    if (!value.ok())
      return Annotate(value.status(), absl::StrCat("attribute '", name, "'"));
    attrs.Set(name, *std::move(value));
  }
  return attrs;
}

void EncodeAttrs(const Attributes& attrs, AttrMapProto& protos) {
  for (const auto& [name, value] : attrs.entries())
    EncodeAttr(value, protos[name]);
}

absl::StatusOr<NodeSpec> DecodeNode(const pb::NodeDef& def) {
  absl::StatusOr<Attributes> attrs = DecodeAttrs(def.attr());
  if (!attrs.ok())
    return Annotate(attrs.status(),
                    absl::StrCat("node '", def.name(), "' (", def.op(), ")"));
  return NodeSpec{.name = def.name(),
                  .op = def.op(),
                  .attrs = *std::move(attrs),
                  .device = def.device()};
}

void EncodeNode(const Node& node, pb::NodeDef& def) {
  def.set_name(node.name);
  def.set_op(node.op);
  def.set_device(node.device);
  for (const Output& input : node.inputs)
    def.add_input(input.index == 0 ? input.node->name : input.name());
  for (const Node* source : node.control_inputs)
    def.add_input("^" + source->name);
  EncodeAttrs(node.attrs, *def.mutable_attr());
}

}  // namespace troupe
