#include "client/c/attributes.h"

#include <utility>

#include "client/c/tensor.h"
#include "runtime/graph/codec/attr_proto.h"

namespace troupe::c {

AttrValue FloatList(const float* values, int count) {
  const absl::Span<const float> items = Array(values, count);
  return {.kind = AttrKind::kFloat,
          .is_list = true,
          .floats = {items.begin(), items.end()}};
}

AttrValue StringList(const void* const* values, const size_t* lengths,
                     int count) {
  AttrValue list = AttrValue::Strings({});
  for (int i = 0; i < count; ++i)
    list.strings.emplace_back(Bytes(values[i], lengths[i]));
  return list;
}

AttrValue ShapeList(const int64_t* const* dims, const int* ranks, int count) {
  AttrValue list = {.kind = AttrKind::kShape, .is_list = true};
  for (int i = 0; i < count; ++i)
    list.shapes.push_back(ShapeFromC(dims[i], ranks[i]));
  return list;
}

absl::StatusOr<AttrValue> TensorAttr(const TF_Tensor* tensor) {
  TROUPE_ASSIGN_OR_RETURN(Tensor value, CopyFromC(tensor));
  if (!IsPlain(value.dtype()) && value.dtype() != DType::kString)
    return Unimplemented("an attribute cannot hold a tensor of type ",
                         value.dtype());
  return AttrValue::OfTensor(std::move(value));
}

absl::StatusOr<AttrValue> TensorList(TF_Tensor* const* tensors, int count) {
  AttrValue list = {.kind = AttrKind::kTensor, .is_list = true};
  for (const TF_Tensor* tensor : Array(tensors, count)) {
    TROUPE_ASSIGN_OR_RETURN(const AttrValue one, TensorAttr(tensor));
    list.tensors.push_back(one.tensors[0]);
  }
  return list;
}

absl::StatusOr<AttrValue> ParseAttr(absl::string_view bytes) {
  pb::AttrValue proto;
  TROUPE_RETURN_IF_ERROR(Parse(bytes, "AttrValue", proto));
  // A placeholder is of no kind that a schema could accept, until a call gives
  // it a value.
  if (proto.value_case() == pb::AttrValue::kPlaceholder)
    return AttrValue{.kind = AttrKind::kOpaque,
                     .strings = {std::string(bytes)}};
  return DecodeAttr(proto);
}

void SetAttr(Attributes& attrs, const char* name,
             absl::StatusOr<AttrValue> value, TF_Status* status) {
  if (Report(value.status(), status)) attrs.Set(name, *std::move(value));
}

TF_AttrType AttrTypeToC(AttrKind kind) {
  switch (kind) {
    case AttrKind::kInt:
      return TF_ATTR_INT;
    case AttrKind::kFloat:
      return TF_ATTR_FLOAT;
    case AttrKind::kBool:
      return TF_ATTR_BOOL;
    case AttrKind::kType:
      return TF_ATTR_TYPE;
    case AttrKind::kShape:
      return TF_ATTR_SHAPE;
    case AttrKind::kTensor:
    case AttrKind::kOpaque:
      return TF_ATTR_TENSOR;
    case AttrKind::kFunction:
      return TF_ATTR_FUNC;
    case AttrKind::kPlaceholder:
      return TF_ATTR_PLACEHOLDER;
    case AttrKind::kString:
    case AttrKind::kNone:
      break;
  }
  return TF_ATTR_STRING;
}

void InferListLength(const ArgSchema& arg, const std::vector<DType>& types,
                     Attributes& attrs) {
  const bool is_counted = !arg.number_attr.empty();
  const std::string& name = is_counted ? arg.number_attr : arg.type_list_attr;
  if (attrs.Find(name) == nullptr)
    attrs.Set(name, is_counted ? AttrValue::Int(Count(types))
                               : AttrValue::Types(types));
}

absl::StatusOr<int> ArgumentLength(const std::vector<ArgSchema>& args,
                                   const char* name, const Attributes& attrs) {
  for (const ArgSchema& arg : args) {
    if (arg.name == name) return arg.Length(attrs);
  }
  return InvalidArgument("the op has no argument named '", name,
                         "' on that side");
}

}  // namespace troupe::c
