#include "runtime/graph/function_library.h"

#include <google/protobuf/util/message_differencer.h>

#include <utility>

#include "proto/graph.pb.h"
#include "runtime/graph/codec/attr_proto.h"
#include "runtime/graph/codec/custom_gradient.h"
#include "runtime/graph/codec/node_bytes.h"
#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/graph/ops/op_registry.h"

namespace troupe {
namespace {

ArgSchema DecodeArg(const pb::OpDef::ArgDef& arg) {
  return {.name = arg.name(),
          .dtype = DecodeType(arg.type()),
          .type_attr = arg.type_attr(),
          .type_list_attr = arg.type_list_attr(),
          .number_attr = arg.number_attr(),
          .is_ref = arg.is_ref()};
}

absl::StatusOr<OpSchema> DecodeSignature(const pb::OpDef& signature) {
  OpSchema schema = {.name = signature.name(),
                     .is_stateful = signature.is_stateful()};
  for (const auto& arg : signature.input_arg())
    schema.inputs.push_back(DecodeArg(arg));
  for (const auto& arg : signature.output_arg())
    schema.outputs.push_back(DecodeArg(arg));
  for (const auto& declared : signature.attr()) {
    AttrSchema& attr =
        schema.attrs.emplace_back(AttrSchema{.name = declared.name()});
    TROUPE_RETURN_IF_ERROR(ParseAttrType(declared.type(), attr));
    if (declared.has_minimum()) attr.minimum = declared.minimum();
    if (declared.has_default_value()) {
      TROUPE_ASSIGN_OR_RETURN(attr.default_value,
                              DecodeAttr(declared.default_value()));
    }
  }
  return schema;
}

bool DifferOnlyInGradients(pb::FunctionDef a, pb::FunctionDef b) {
  a.mutable_attr()->erase(kCustomGradientAttr);
  b.mutable_attr()->erase(kCustomGradientAttr);
  return google::protobuf::util::MessageDifferencer::Equivalent(a, b);
}

}  // namespace

absl::StatusOr<Attributes> Function::NodeAttributes(int index) const {
  const LockGuard lock(mutex_);
  if (const auto known = with_tensors_.find(index);
      known != with_tensors_.end())
    return known->second;
  TROUPE_ASSIGN_OR_RETURN(const NodeSpec node,
                          DecodeNode(definition->node_def(index)));
  if (BytesWithTensors(node.attrs) > BytesWithoutTensors(node.attrs))
    with_tensors_[index] = node.attrs;
  return node.attrs;
}

absl::Status FunctionLibrary::Add(const pb::FunctionDef& definition) {
  const std::string& name = definition.signature().name();
  if (name.empty()) return InvalidArgument("a function has no name");
  if (BuiltinOps().Find(name) != nullptr)
    return InvalidArgument("function '", name,
                           "' has the name of an op; rename it");
  std::shared_ptr<const Function> existing;
  if (Find(name) != nullptr) {
    existing = functions_->at(name);
    if (google::protobuf::util::MessageDifferencer::Equivalent(
            *existing->definition, definition)) {
      return absl::OkStatus();
    }
    if (!DifferOnlyInGradients(*existing->definition, definition))
      return InvalidArgument("a different function is already named '", name,
                             "'");
    if (existing->definition->attr().contains(kCustomGradientAttr))
      return absl::OkStatus();
  }
  absl::StatusOr<OpSchema> signature = DecodeSignature(definition.signature());
  if (!signature.ok())
    return Annotate(signature.status(), absl::StrCat("function '", name, "'"));
  // A function that gains a gradient keeps its former self alive, since nodes
  // point to that one's signature.
  std::shared_ptr<Function> function(
      new Function, [existing](const Function* self) { delete self; });
  function->signature = *std::move(signature);
  function->definition = std::make_shared<pb::FunctionDef>(definition);
  if (functions_.use_count() > 1)
    functions_ = std::make_shared<Map>(*functions_);
  (*functions_)[name] = std::move(function);
  return absl::OkStatus();
}

const Function* FunctionLibrary::Find(const std::string& name) const {
  const auto found = functions_->find(name);
  return found != functions_->end() ? found->second.get() : nullptr;
}

}  // namespace troupe
