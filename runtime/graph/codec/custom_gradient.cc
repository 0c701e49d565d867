#include "runtime/graph/codec/custom_gradient.h"

#include <google/protobuf/unknown_field_set.h>

#include <utility>

#include "proto/graph.pb.h"

namespace troupe {
namespace {

std::string UnreadString(const pb::Unread& message, int number) {
  using google::protobuf::UnknownField;
  const auto& fields = pb::Unread::GetReflection()->GetUnknownFields(message);
  for (int i = 0; i < fields.field_count(); ++i) {
    const UnknownField& field = fields.field(i);
    if (field.number() == number &&
        field.type() == UnknownField::TYPE_LENGTH_DELIMITED)
      return std::string(field.length_delimited());
  }
  return "";
}

}  // namespace

std::string CustomGradientOf(const FunctionLibrary& functions,
                             const std::string& name) {
  const Function* function = functions.Find(name);
  if (function == nullptr) return "";
  const auto& attrs = function->definition->attr();
  const auto found = attrs.find(kCustomGradientAttr);
  return found != attrs.end() ? found->second.s() : "";
}

absl::Status AddWithCustomGradient(pb::FunctionDef definition,
                                   const std::string& gradient,
                                   FunctionLibrary& functions) {
  (*definition.mutable_attr())[kCustomGradientAttr].set_s(gradient);
  return functions.Add(definition);
}

absl::Status AddCustomGradients(const pb::FunctionDefLibrary& library,
                                FunctionLibrary& functions) {
  for (const pb::Unread& pair : library.gradient()) {
    const std::string name = UnreadString(pair, 1);
    if (name.empty()) {
      // A graph in text loses the names, so any function may be the one.
      for (const pb::FunctionDef& function : library.function())
        TROUPE_RETURN_IF_ERROR(AddWithCustomGradient(function, "?", functions));
      break;
    }
    const std::string gradient = UnreadString(pair, 2);
    const Function* function = functions.Find(name);
    if (function != nullptr && !gradient.empty() &&
        CustomGradientOf(functions, name).empty()) {
      TROUPE_RETURN_IF_ERROR(
          AddWithCustomGradient(*function->definition, gradient, functions));
    }
  }
  return absl::OkStatus();
}

}  // namespace troupe
