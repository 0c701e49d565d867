// Adding operations to a graph.
#include <algorithm>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "client/c/attributes.h"
#include "client/c/graph.h"
#include "client/c/tensor.h"
#include "runtime/graph/codec/import.h"
#include "runtime/graph/codec/tensor_proto.h"

struct TF_OperationDescription {
  struct Argument {
    std::vector<TF_Output> tensors;
    bool is_list;
  };

  TF_Graph* graph;
  troupe::NodeSpec spec;  // Without its edges.
  std::vector<Argument> arguments;
  std::vector<TF_Operation*> control_inputs;
};

namespace troupe::c {
namespace {

absl::Status ConnectArguments(TF_OperationDescription& description,
                              const OpSchema& schema) {
  description.graph->mutex.AssertHeld();
  NodeSpec& spec = description.spec;
  if (description.arguments.size() != schema.inputs.size())
    return InvalidArgument("the op has ", schema.inputs.size(),
                           " input arguments, but got ",
                           description.arguments.size());
  for (size_t i = 0; i < schema.inputs.size(); ++i) {
    const ArgSchema& arg = schema.inputs[i];
    if (description.arguments[i].is_list != IsList(arg))
      return InvalidArgument("give input '", arg.name, "' with ",
                             IsList(arg) ? "TF_AddInputList" : "TF_AddInput");
    TROUPE_ASSIGN_OR_RETURN(
        const std::vector<Output> tensors,
        description.graph->FromC(description.arguments[i].tensors));
    std::vector<DType> types;
    for (const Output& tensor : tensors) {
      spec.inputs.push_back(tensor);
      types.push_back(tensor.type().dtype);
    }
    if (IsList(arg)) InferListLength(arg, types, spec.attrs);
  }
  for (const TF_Operation* source : description.control_inputs) {
    TROUPE_ASSIGN_OR_RETURN(spec.control_inputs.emplace_back(),
                            description.graph->NodeOf(source));
  }
  return absl::OkStatus();
}

absl::StatusOr<TF_Operation*> Finish(TF_OperationDescription& description) {
  TF_Graph& graph = *description.graph;
  NodeSpec& spec = description.spec;
  const LockGuard lock(graph.mutex);
  const Function* function = graph.graph.functions().Find(spec.op);
  const OpSchema* schema = function != nullptr
                               ? &function->signature
                               : graph.graph.ops().Find(spec.op);
  if (schema == nullptr)
    return InvalidArgument("node '", spec.name,
                           "': there is no op or function named '", spec.op,
                           "'");
  TROUPE_RETURN_IF_ERROR(
      Annotate(ConnectArguments(description, *schema),
               absl::StrCat("node '", spec.name, "' (", spec.op, ")")));
  // So that the next update can blame only the new node.
  graph.UpdatedShapes();
  TROUPE_ASSIGN_OR_RETURN(const Node* node,
                          graph.graph.AddNode(std::move(spec)));
  if (absl::Status status = graph.shapes.Update(); !status.ok()) {
    RemoveNewNodes(graph.graph, node->id);
    graph.UpdatedShapes();
    return status;
  }
  graph.naming.Update(CheckNodeName(node->name));
  graph.Publish();
  return graph.OperationOf(node);
}

absl::StatusOr<AttrValue> ParseShapes(const void* const* protos,
                                      const size_t* lengths, int count,
                                      bool is_list) {
  AttrValue value = {.kind = AttrKind::kShape, .is_list = is_list};
  for (int i = 0; i < count; ++i) {
    pb::TensorShapeProto proto;
    TROUPE_RETURN_IF_ERROR(
        Parse(Bytes(protos[i], lengths[i]), "TensorShapeProto", proto));
    TROUPE_ASSIGN_OR_RETURN(value.shapes.emplace_back(), DecodeShape(proto));
  }
  return value;
}

}  // namespace

extern "C" {

TF_OperationDescription* TF_NewOperation(TF_Graph* graph, const char* op_type,
                                         const char* name) {
  return new TF_OperationDescription{graph, {name, op_type}};
}

TF_Operation* TF_FinishOperation(TF_OperationDescription* description,
                                 TF_Status* status) {
  const std::unique_ptr<TF_OperationDescription> owner(description);
  return ValueOr(Finish(*description), status);
}

TF_OperationDescription* TF_NewOperationLocked(TF_Graph* graph,
                                               const char* op_type,
                                               const char* name) {
  return TF_NewOperation(graph, op_type, name);
}

TF_Operation* TF_FinishOperationLocked(TF_OperationDescription* description,
                                       TF_Status* status) {
  return TF_FinishOperation(description, status);
}

void TF_AddInput(TF_OperationDescription* description, TF_Output input) {
  description->arguments.push_back({{input}, /*is_list=*/false});
}

void TF_AddInputList(TF_OperationDescription* description,
                     const TF_Output* inputs, int count) {
  const auto tensors = Array(inputs, count);
  description->arguments.push_back(
      {{tensors.begin(), tensors.end()}, /*is_list=*/true});
}

void TF_AddControlInput(TF_OperationDescription* description,
                        TF_Operation* input) {
  if (std::ranges::count(description->control_inputs, input) == 0)
    description->control_inputs.push_back(input);
}

void TF_SetDevice(TF_OperationDescription* description, const char* device) {
  description->spec.device = device;
}

void TF_ColocateWith(TF_OperationDescription* description,
                     TF_Operation* other) {
  const std::vector<std::string>& earlier =
      description->spec.attrs.Strings("_class");
  std::set<std::string> groups(earlier.begin(), earlier.end());
  groups.insert("loc:@" + other->node->name);
  description->spec.attrs.Set(
      "_class", AttrValue::Strings({groups.begin(), groups.end()}));
}

void TF_SetAttrString(TF_OperationDescription* description, const char* name,
                      const void* value, size_t length) {
  description->spec.attrs.Set(
      name, AttrValue::String(std::string(Bytes(value, length))));
}

void TF_SetAttrStringList(TF_OperationDescription* description,
                          const char* name, const void* const* values,
                          const size_t* lengths, int count) {
  description->spec.attrs.Set(name, StringList(values, lengths, count));
}

void TF_SetAttrInt(TF_OperationDescription* description, const char* name,
                   int64_t value) {
  description->spec.attrs.Set(name, AttrValue::Int(value));
}

void TF_SetAttrIntList(TF_OperationDescription* description, const char* name,
                       const int64_t* values, int count) {
  description->spec.attrs.Set(name, NumberList(AttrKind::kInt, values, count));
}

void TF_SetAttrFloat(TF_OperationDescription* description, const char* name,
                     float value) {
  description->spec.attrs.Set(name, AttrValue::Float(value));
}

void TF_SetAttrFloatList(TF_OperationDescription* description, const char* name,
                         const float* values, int count) {
  description->spec.attrs.Set(name, FloatList(values, count));
}

void TF_SetAttrBool(TF_OperationDescription* description, const char* name,
                    unsigned char value) {
  description->spec.attrs.Set(name, AttrValue::Bool(value != 0));
}

void TF_SetAttrBoolList(TF_OperationDescription* description, const char* name,
                        const unsigned char* values, int count) {
  description->spec.attrs.Set(name, NumberList(AttrKind::kBool, values, count));
}

void TF_SetAttrType(TF_OperationDescription* description, const char* name,
                    TF_DataType value) {
  description->spec.attrs.Set(name, AttrValue::Type(DecodeType(value)));
}

void TF_SetAttrTypeList(TF_OperationDescription* description, const char* name,
                        const TF_DataType* values, int count) {
  description->spec.attrs.Set(name, NumberList(AttrKind::kType, values, count));
}

void TF_SetAttrFuncName(TF_OperationDescription* description, const char* name,
                        const char* function, size_t length) {
  description->spec.attrs.Set(
      name, AttrValue::Function({std::string(function, length)}));
}

void TF_SetAttrPlaceholder(TF_OperationDescription* description,
                           const char* name, const char* placeholder) {
  pb::AttrValue proto;
  proto.set_placeholder(placeholder);
  description->spec.attrs.Set(
      name, ParseAttr(proto.SerializeAsString()).value_or(AttrValue()));
}

void TF_SetAttrShape(TF_OperationDescription* description, const char* name,
                     const int64_t* dims, int num_dims) {
  description->spec.attrs.Set(name,
                              AttrValue::Shape(ShapeFromC(dims, num_dims)));
}

void TF_SetAttrShapeList(TF_OperationDescription* description, const char* name,
                         const int64_t* const* dims, const int* num_dims,
                         int count) {
  description->spec.attrs.Set(name, ShapeList(dims, num_dims, count));
}

void TF_SetAttrTensor(TF_OperationDescription* description, const char* name,
                      TF_Tensor* value, TF_Status* status) {
  SetAttr(description->spec.attrs, name, TensorAttr(value), status);
}

void TF_SetAttrTensorList(TF_OperationDescription* description,
                          const char* name, TF_Tensor* const* values, int count,
                          TF_Status* status) {
  SetAttr(description->spec.attrs, name, TensorList(values, count), status);
}

void TF_SetAttrTensorShapeProto(TF_OperationDescription* description,
                                const char* name, const void* proto,
                                size_t length, TF_Status* status) {
  SetAttr(description->spec.attrs, name,
          ParseShapes(&proto, &length, 1, /*is_list=*/false), status);
}

void TF_SetAttrTensorShapeProtoList(TF_OperationDescription* description,
                                    const char* name, const void* const* protos,
                                    const size_t* lengths, int count,
                                    TF_Status* status) {
  SetAttr(description->spec.attrs, name,
          ParseShapes(protos, lengths, count, /*is_list=*/true), status);
}

void TF_SetAttrValueProto(TF_OperationDescription* description,
                          const char* name, const void* proto, size_t length,
                          TF_Status* status) {
  SetAttr(description->spec.attrs, name, ParseAttr(Bytes(proto, length)),
          status);
}

}  // extern "C"
}  // namespace troupe::c
