// Putting an eager op together, and running it.
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "client/c/attributes.h"
#include "client/c/eager/context.h"
#include "client/c/tensor.h"
#include "partition/place/device_name.h"
#include "runtime/graph/codec/attr_proto.h"

// The name and attributes of an op.
struct TFE_OpAttrs {
  // As in TensorFlow, an attribute keeps its first value, also one that an
  // input gave it. Some clients rely on that, since they then set a wrong type.
  void Set(const std::string& name, troupe::AttrValue value) {
    if (values.Find(name) == nullptr) values.Set(name, std::move(value));
  }

  std::shared_ptr<const troupe::OpSchema> schema;
  troupe::Attributes values;
};

struct TFE_Op {
  // Sets an attribute for as long as the op has its present inputs.
  void Infer(const std::string& name, troupe::AttrValue value) {
    if (name.empty() || attrs.values.Find(name) != nullptr) return;
    attrs.values.Set(name, std::move(value));
    inferred.push_back(&name);
  }

  void DropInputs() {
    for (TFE_TensorHandle* input : inputs) TFE_DeleteTensorHandle(input);
    for (const std::string* name : inferred) attrs.values.Erase(*name);
    inputs.clear();
    types.clear();
    inferred.clear();
    argument_count = 0;
  }

  const troupe::OpSchema& schema() const { return *attrs.schema; }

  TFE_Context* context;
  // TFE_OpSetAttrValueProto takes a const op.
  mutable TFE_OpAttrs attrs;
  std::string device;
  const troupe::CancellationToken* cancellation = nullptr;

  std::vector<TFE_TensorHandle*> inputs;  // Held.
  std::vector<troupe::DType> types;
  std::vector<const std::string*> inferred;  // Names, in the schema.
  size_t argument_count = 0;                 // How many have been given.
};

namespace troupe::c {
namespace {

absl::Status AddInputs(TFE_Op& op, absl::Span<TFE_TensorHandle* const> handles,
                       bool is_list) {
  for (const TFE_TensorHandle* handle : handles)
    TROUPE_RETURN_IF_ERROR(CheckHandle(handle));
  for (TFE_TensorHandle* handle : handles) {
    ++handle->holders;
    op.inputs.push_back(handle);
    op.types.push_back(handle->tensor.dtype());
  }
  const std::vector<ArgSchema>& args = op.schema().inputs;
  if (op.argument_count >= args.size()) return absl::OkStatus();
  const ArgSchema& arg = args[op.argument_count++];
  if (IsList(arg) != is_list) {
    // Now only the total tells where lists end.
    op.argument_count = args.size();
    return absl::OkStatus();
  }
  const auto first = op.types.end() - std::ssize(handles);
  if (!handles.empty()) op.Infer(arg.type_attr, AttrValue::Type(*first));
  if (is_list) {
    op.Infer(arg.number_attr, AttrValue::Int(Count(handles)));
    op.Infer(arg.type_list_attr, AttrValue::Types({first, op.types.end()}));
  }
  return absl::OkStatus();
}

// Sets the attribute if there is a value, and reports how that went.
void SetIfValid(const TFE_Op* op, const char* name,
                absl::StatusOr<AttrValue> value, TF_Status* status) {
  if (Report(value.status(), status)) op->attrs.Set(name, *std::move(value));
}

absl::StatusOr<int> LengthOf(const TFE_Op& op,
                             const std::vector<ArgSchema>& args,
                             const char* argument) {
  Attributes attrs = op.attrs.values;
  InferAttributes(op.schema(), op.types, attrs);
  for (const AttrSchema& attr : op.schema().attrs) {
    if (attr.default_value && attrs.Find(attr.name) == nullptr)
      attrs.Set(attr.name, *attr.default_value);
  }
  return ArgumentLength(args, argument, attrs);
}

absl::StatusOr<TF_AttrType> TypeOfAttr(const OpSchema& schema, const char* name,
                                       unsigned char* is_list) {
  const AttrSchema* attr = schema.FindAttr(name);
  if (attr == nullptr)
    return InvalidArgument(schema.name, " has no attribute '", name, "'");
  *is_list = attr->is_list ? 1 : 0;
  return AttrTypeToC(attr->kind);
}

FunctionRef AsFunction(const TFE_Op* op) {
  return {op->schema().name, op->attrs.values};
}

// Without those that the op does not declare, which TensorFlow ignores. Some
// clients set T on every op.
Attributes DeclaredAttributes(const TFE_Op& op) {
  Attributes attrs = op.attrs.values;
  for (const auto& [name, value] : op.attrs.values.entries()) {
    if (!name.starts_with('_') && op.schema().FindAttr(name) == nullptr)
      attrs.Erase(name);
  }
  return attrs;
}

// Returns how many results it wrote.
absl::StatusOr<int> Execute(TFE_Op& op, absl::Span<TFE_TensorHandle*> results) {
  TFE_Context& context = *op.context;
  TROUPE_ASSIGN_OR_RETURN(const int cpu, ChooseCpu(context, op.device));
  StopSignal stop = {.token = op.cancellation};
  if (context.timeout.count() > 0)
    stop.deadline = Clock::now() + context.timeout;
  TROUPE_ASSIGN_OR_RETURN(const auto prepared,
                          context.engine.Prepare(op.schema().name, op.types,
                                                 DeclaredAttributes(op), stop));
  if (prepared->output_types().size() > results.size())
    return InvalidArgument(op.schema().name, " has ",
                           prepared->output_types().size(),
                           " results, but there is room for ", results.size());
  absl::InlinedVector<Tensor, 8> inputs;
  for (const TFE_TensorHandle* input : op.inputs)
    inputs.push_back(input->tensor);
  TROUPE_ASSIGN_OR_RETURN(std::vector<Tensor> outputs,
                          prepared->Run(inputs, stop));
  for (size_t i = 0; i < outputs.size(); ++i)
    results[i] = NewHandle(std::move(outputs[i]), cpu);
  op.DropInputs();
  return Count(outputs);
}

}  // namespace

extern "C" {

TFE_Op* TFE_NewOp(TFE_Context* context, const char* name, TF_Status* status) {
  std::shared_ptr<const OpSchema> schema =
      ValueOr(context->engine.FindSchema(name), status);
  return schema != nullptr ? new TFE_Op{context, {std::move(schema)}} : nullptr;
}

void TFE_DeleteOp(TFE_Op* op) {
  if (op != nullptr) op->DropInputs();
  delete op;
}

const char* TFE_OpGetName(const TFE_Op* op, TF_Status* status) {
  return ValueOr<const char*>(op->schema().name.c_str(), status);
}

TFE_Context* TFE_OpGetContext(const TFE_Op* op, TF_Status* status) {
  return ValueOr<TFE_Context*>(op->context, status);
}

void TFE_OpSetDevice(TFE_Op* op, const char* device, TF_Status* status) {
  const absl::StatusOr<DeviceName> name =
      DeviceName::Parse(absl::NullSafeStringView(device));
  if (Report(name.status(), status)) op->device = name->ToString();
}

const char* TFE_OpGetDevice(const TFE_Op* op, TF_Status* status) {
  return ValueOr<const char*>(op->device.c_str(), status);
}

void TFE_OpAddInput(TFE_Op* op, TFE_TensorHandle* input, TF_Status* status) {
  Report(AddInputs(*op, {&input, 1}, /*is_list=*/false), status);
}

void TFE_OpAddInputList(TFE_Op* op, TFE_TensorHandle** inputs, int count,
                        TF_Status* status) {
  Report(AddInputs(*op, Array(inputs, count), /*is_list=*/true), status);
}

int TFE_OpGetFlatInputCount(const TFE_Op* op, TF_Status* status) {
  return ValueOr<int>(Count(op->inputs), status);
}

TFE_TensorHandle* TFE_OpGetFlatInput(const TFE_Op* op, int index,
                                     TF_Status* status) {
  const bool exists = index >= 0 && index < Count(op->inputs);
  return Report(exists ? absl::OkStatus()
                       : OutOfRange("the op has no input ", index),
                status)
             ? op->inputs[index]
             : nullptr;
}

int TFE_OpGetInputLength(TFE_Op* op, const char* argument, TF_Status* status) {
  return ValueOr(LengthOf(*op, op->schema().inputs, argument), status, -1);
}

int TFE_OpGetOutputLength(TFE_Op* op, const char* argument, TF_Status* status) {
  return ValueOr(LengthOf(*op, op->schema().outputs, argument), status, -1);
}

TF_AttrType TFE_OpGetAttrType(TFE_Op* op, const char* name,
                              unsigned char* is_list, TF_Status* status) {
  return ValueOr(TypeOfAttr(op->schema(), name, is_list), status);
}

TF_AttrType TFE_OpNameGetAttrType(TFE_Context* context, const char* op_name,
                                  const char* name, unsigned char* is_list,
                                  TF_Status* status) {
  const auto schema = context->engine.FindSchema(op_name);
  return ValueOr(
      schema.ok() ? TypeOfAttr(**schema, name, is_list) : schema.status(),
      status);
}

void TFE_OpSetAttrString(TFE_Op* op, const char* name, const void* value,
                         size_t length) {
  op->attrs.Set(name, AttrValue::String(std::string(Bytes(value, length))));
}

void TFE_OpSetAttrStringList(TFE_Op* op, const char* name,
                             const void* const* values, const size_t* lengths,
                             int count) {
  op->attrs.Set(name, StringList(values, lengths, count));
}

void TFE_OpSetAttrInt(TFE_Op* op, const char* name, int64_t value) {
  op->attrs.Set(name, AttrValue::Int(value));
}

void TFE_OpSetAttrIntList(TFE_Op* op, const char* name, const int64_t* values,
                          int count) {
  op->attrs.Set(name, NumberList(AttrKind::kInt, values, count));
}

void TFE_OpSetAttrFloat(TFE_Op* op, const char* name, float value) {
  op->attrs.Set(name, AttrValue::Float(value));
}

void TFE_OpSetAttrFloatList(TFE_Op* op, const char* name, const float* values,
                            int count) {
  op->attrs.Set(name, FloatList(values, count));
}

void TFE_OpSetAttrBool(TFE_Op* op, const char* name, unsigned char value) {
  op->attrs.Set(name, AttrValue::Bool(value != 0));
}

void TFE_OpSetAttrBoolList(TFE_Op* op, const char* name,
                           const unsigned char* values, int count) {
  op->attrs.Set(name, NumberList(AttrKind::kBool, values, count));
}

void TFE_OpSetAttrType(TFE_Op* op, const char* name, TF_DataType value) {
  op->attrs.Set(name, AttrValue::Type(static_cast<DType>(value)));
}

void TFE_OpSetAttrTypeList(TFE_Op* op, const char* name,
                           const TF_DataType* values, int count) {
  op->attrs.Set(name, NumberList(AttrKind::kType, values, count));
}

void TFE_OpSetAttrShape(TFE_Op* op, const char* name, const int64_t* dims,
                        int num_dims, TF_Status* status) {
  SetIfValid(op, name, AttrValue::Shape(ShapeFromC(dims, num_dims)), status);
}

void TFE_OpSetAttrShapeList(TFE_Op* op, const char* name, const int64_t** dims,
                            const int* num_dims, int count, TF_Status* status) {
  SetIfValid(op, name, ShapeList(dims, num_dims, count), status);
}

void TFE_OpSetAttrTensor(TFE_Op* op, const char* name, TF_Tensor* tensor,
                         TF_Status* status) {
  SetIfValid(op, name, TensorAttr(tensor), status);
}

void TFE_OpSetAttrFunction(TFE_Op* op, const char* name, const TFE_Op* value) {
  op->attrs.Set(name, AttrValue::Function(AsFunction(value)));
}

void TFE_OpSetAttrFunctionList(TFE_Op* op, const char* name,
                               const TFE_Op** values, int count) {
  AttrValue list = {.kind = AttrKind::kFunction, .is_list = true};
  for (const TFE_Op* value : Array(values, count))
    list.functions.push_back(AsFunction(value));
  op->attrs.Set(name, std::move(list));
}

void TFE_OpSetAttrFunctionName(TFE_Op* op, const char* name,
                               const char* function, size_t length) {
  op->attrs.Set(name, AttrValue::Function({std::string(function, length)}));
}

void TFE_OpSetAttrValueProto(const TFE_Op* op, const char* name,
                             const void* proto, size_t length,
                             TF_Status* status) {
  SetIfValid(op, name, ParseAttr(Bytes(proto, length)), status);
}

const TFE_OpAttrs* TFE_OpGetAttrs(const TFE_Op* op) { return &op->attrs; }

void TFE_OpAddAttrs(TFE_Op* op, const TFE_OpAttrs* attrs) {
  for (const auto& [name, value] : attrs->values.entries())
    op->attrs.Set(name, value);
}

void TFE_OpAttrsSerialize(const TFE_OpAttrs* attrs, TF_Buffer* buffer,
                          TF_Status* status) {
  pb::NameAttrList proto;
  proto.set_name(attrs->schema->name);
  EncodeAttrs(attrs->values, *proto.mutable_attr());
  Report(Serialize(proto, buffer), status);
}

void TFE_OpReset(TFE_Op* op, const char* name, const char* device,
                 TF_Status* status) {
  std::shared_ptr<const OpSchema> schema =
      ValueOr(op->context->engine.FindSchema(name), status);
  if (schema == nullptr) return;
  op->DropInputs();
  *op = {op->context, {std::move(schema)}};
  TFE_OpSetDevice(op, device, status);
}

void TFE_OpSetCancellationManager(TFE_Op* op, TFE_CancellationManager* manager,
                                  TF_Status* status) {
  op->cancellation = manager != nullptr ? &manager->token : nullptr;
  Report(absl::OkStatus(), status);
}

void TFE_Execute(TFE_Op* op, TFE_TensorHandle** results, int* num_results,
                 TF_Status* status) {
  *num_results =
      ValueOr(Execute(*op, Array(results, *num_results)), status, *num_results);
}

}  // extern "C"
}  // namespace troupe::c
