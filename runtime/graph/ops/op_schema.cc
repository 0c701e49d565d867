#include "runtime/graph/ops/op_schema.h"

#include <iterator>
#include <utility>

#include "absl/strings/strip.h"

namespace troupe {
namespace {

// Indexed by AttrKind.
constexpr const char* kKindNames[] = {
    "nothing", "int",         "float",           "bool",
    "type",    "string",      "shape",           "tensor",
    "func",    "placeholder", "unreadable value"};

absl::Status CheckAttr(const AttrSchema& schema, const AttrValue& value) {
  // An opaque value refuses the node only if a callable needs it.
  if (value.kind == AttrKind::kOpaque) return absl::OkStatus();
  const bool empty_list = value.size() == 0 && schema.is_list;
  if (!empty_list &&
      (value.kind != schema.kind || value.is_list != schema.is_list)) {
    return InvalidArgument("attribute '", schema.name, "' must be ",
                           AttrTypeName(schema.kind, schema.is_list), ", not ",
                           AttrTypeName(value.kind, value.is_list));
  }
  if (schema.minimum && (schema.is_list || schema.kind == AttrKind::kInt)) {
    const int64_t measure =
        schema.is_list ? static_cast<int64_t>(value.size()) : value.ints[0];
    if (measure < *schema.minimum) {
      return InvalidArgument(schema.is_list ? "the length of " : "",
                             "attribute '", schema.name, "' is ", measure,
                             ", and must be at least ", *schema.minimum);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckLengths(const std::vector<ArgSchema>& args,
                          const Attributes& attrs) {
  for (const ArgSchema& arg : args) {
    if (arg.number_attr.empty()) continue;
    const int64_t length = attrs.Int(arg.number_attr);
    if (length < 0 || length > OpSchema::kMaxPorts) {
      return InvalidArgument("attribute '", arg.number_attr, "' is ", length,
                             ", and must be from 0 to ", OpSchema::kMaxPorts);
    }
  }
  return absl::OkStatus();
}

}  // namespace

int ArgSchema::Length(const Attributes& attrs) const {
  if (!number_attr.empty()) return static_cast<int>(attrs.Int(number_attr));
  return type_list_attr.empty()
             ? 1
             : static_cast<int>(attrs.Ints(type_list_attr).size());
}

const AttrSchema* OpSchema::FindAttr(absl::string_view attr_name) const {
  for (const AttrSchema& attr : attrs) {
    if (attr.name == attr_name) return &attr;
  }
  return nullptr;
}

absl::Status OpSchema::CompleteAttributes(Attributes& values) const {
  for (const AttrSchema& attr : attrs) {
    if (const AttrValue* value = values.Find(attr.name)) {
      TROUPE_RETURN_IF_ERROR(CheckAttr(attr, *value));
      if (value->kind == AttrKind::kNone)
        values.Set(attr.name, {.kind = attr.kind, .is_list = true});
    } else if (attr.default_value) {
      values.Set(attr.name, *attr.default_value);
    } else {
      return InvalidArgument("attribute '", attr.name, "' is missing");
    }
  }
  TROUPE_RETURN_IF_ERROR(CheckLengths(inputs, values));
  return CheckLengths(outputs, values);
}

std::vector<PortType> PortTypes(const std::vector<ArgSchema>& args,
                                const Attributes& attrs) {
  std::vector<PortType> types;
  for (const ArgSchema& arg : args) {
    if (arg.type_list_attr.empty()) {
      const DType dtype =
          arg.type_attr.empty() ? arg.dtype : attrs.Type(arg.type_attr);
      types.insert(types.end(), arg.Length(attrs), {dtype, arg.is_ref});
    } else {
      for (DType dtype : attrs.Types(arg.type_list_attr))
        types.push_back({dtype, arg.is_ref});
    }
  }
  return types;
}

std::string AttrTypeName(AttrKind kind, bool is_list) {
  const char* name = kKindNames[static_cast<int>(kind)];
  return is_list ? absl::StrCat("list(", name, ")") : name;
}

absl::Status ParseAttrType(absl::string_view text, AttrSchema& attr) {
  absl::string_view element = text;
  attr.is_list = absl::ConsumePrefix(&element, "list(") &&
                 absl::ConsumeSuffix(&element, ")");
  for (int kind = static_cast<int>(AttrKind::kInt);
       kind <= static_cast<int>(AttrKind::kFunction); ++kind) {
    if (element == kKindNames[kind]) {
      attr.kind = static_cast<AttrKind>(kind);
      return absl::OkStatus();
    }
  }
  return InvalidArgument("attribute '", attr.name, "' has the unknown type '",
                         text, "'");
}

}  // namespace troupe
