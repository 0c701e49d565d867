// What is known of tensors and ops before anything runs.
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "client/c/graph.h"
#include "client/c/tensor.h"
#include "client/cpp/eager_context.h"
#include "proto/config.pb.h"
#include "runtime/executor/control_flow_kernels.h"
#include "runtime/graph/codec/attr_proto.h"
#include "runtime/graph/codec/tensor_proto.h"

namespace troupe::c {
namespace {

absl::StatusOr<PartialShape> ShapeOf(TF_Graph& graph, TF_Output output) {
  const LockGuard lock(graph.mutex);
  TROUPE_ASSIGN_OR_RETURN(const Output tensor, graph.FromC(output));
  return graph.UpdatedShapes().ShapeOf(tensor);
}

// Nothing if the value needs a feed, state, a branch or a function, or if an op
// on the way fails.
std::optional<Tensor> Evaluate(Output wanted, const ShapeInference& shapes) {
  EagerContext context({.threads = 1});
  absl::flat_hash_map<Output, Tensor> values;
  absl::flat_hash_set<const Node*> open;  // Their inputs have been asked for.
  for (std::vector<Output> pending = {wanted}; !pending.empty();) {
    const Output output = pending.back();
    Node* node = output.node;
    if (std::optional<Tensor> known = shapes.ConstantValue(output))
      values[output] = *std::move(known);
    if (values.contains(output)) {
      pending.pop_back();
    } else if (node->schema == nullptr || node->schema->is_stateful ||
               node->role != NodeRole::kOrdinary ||
               node->traits().placeholder) {
      return std::nullopt;
    } else if (open.insert(node).second) {
      pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
    } else {
      std::vector<Tensor> inputs;
      for (const Output& input : node->inputs) inputs.push_back(values[input]);
      const absl::StatusOr<std::vector<Tensor>> results =
          context.Execute(node->op, inputs, node->attrs);
      if (!results.ok()) return std::nullopt;
      for (int i = 0; i < Count(*results); ++i)
        values[{node, i}] = (*results)[i];
    }
  }
  return values[wanted];
}

// Null if the output is not constant.
absl::StatusOr<TF_Tensor*> ConstantOf(TF_Graph& graph, TF_Output output) {
  const LockGuard lock(graph.mutex);
  TROUPE_ASSIGN_OR_RETURN(const Output tensor, graph.FromC(output));
  std::optional<Tensor> value = Evaluate(tensor, graph.UpdatedShapes());
  if (!value) return nullptr;
  return ToC(*std::move(value));
}

void EncodeArg(const ArgSchema& arg, pb::OpDef::ArgDef& proto) {
  proto.set_name(arg.name);
  proto.set_type(EncodeType(arg.dtype));
  proto.set_type_attr(arg.type_attr);
  proto.set_type_list_attr(arg.type_list_attr);
  proto.set_number_attr(arg.number_attr);
  proto.set_is_ref(arg.is_ref);
}

pb::OpDef EncodeSchema(const OpSchema& schema) {
  pb::OpDef proto;
  proto.set_name(schema.name);
  proto.set_is_stateful(schema.is_stateful);
  for (const ArgSchema& arg : schema.inputs)
    EncodeArg(arg, *proto.add_input_arg());
  for (const ArgSchema& arg : schema.outputs)
    EncodeArg(arg, *proto.add_output_arg());
  for (const AttrSchema& attr : schema.attrs) {
    pb::OpDef::AttrDef& declared = *proto.add_attr();
    declared.set_name(attr.name);
    declared.set_type(AttrTypeName(attr.kind, attr.is_list));
    declared.set_has_minimum(attr.minimum.has_value());
    declared.set_minimum(attr.minimum.value_or(0));
    if (attr.default_value)
      EncodeAttr(*attr.default_value, *declared.mutable_default_value());
  }
  return proto;
}

absl::Status WriteOpDef(const Graph& graph, const std::string& op,
                        TF_Buffer* buffer) {
  if (const Function* function = graph.functions().Find(op))
    return Serialize(function->definition->signature(), buffer);
  if (const OpSchema* schema = graph.ops().Find(op))
    return Serialize(EncodeSchema(*schema), buffer);
  return NotFound("there is no op or function named '", op, "'");
}

absl::StatusOr<TF_Buffer*> ListKernels(const std::vector<std::string>& ops) {
  pb::KernelList list;
  for (const std::string& op : ops) {
    if (!CpuKernels().Contains(op)) continue;
    pb::KernelList::Kernel& kernel = *list.add_kernel();
    kernel.set_op(op);
    kernel.set_device_type("CPU");
  }
  return NewBuffer(list);
}

}  // namespace

extern "C" {

int TF_GraphGetTensorNumDims(TF_Graph* graph, TF_Output output,
                             TF_Status* status) {
  return ValueOr(ShapeOf(*graph, output), status).rank();
}

void TF_GraphGetTensorShape(TF_Graph* graph, TF_Output output, int64_t* dims,
                            int num_dims, TF_Status* status) {
  const absl::StatusOr<PartialShape> shape = ShapeOf(*graph, output);
  if (Report(shape.status(), status))
    Report(CopyShapeOut(*shape, dims, num_dims), status);
}

void TF_GraphSetTensorShape(TF_Graph* graph, TF_Output output,
                            const int64_t* dims, int num_dims,
                            TF_Status* status) {
  const LockGuard lock(graph->mutex);
  const absl::StatusOr<Output> tensor = graph->FromC(output);
  Report(tensor.ok() ? graph->UpdatedShapes().Refine(*tensor,
                                                     ShapeFromC(dims, num_dims))
                     : tensor.status(),
         status);
}

unsigned char TF_TryEvaluateConstant(TF_Graph* graph, TF_Output output,
                                     TF_Tensor** result, TF_Status* status) {
  *result = ValueOr(ConstantOf(*graph, output), status);
  return *result != nullptr ? 1 : 0;
}

void TF_GraphGetOpDef(TF_Graph* graph, const char* op_type, TF_Buffer* op_def,
                      TF_Status* status) {
  const LockGuard lock(graph->mutex);
  Report(WriteOpDef(graph->graph, op_type, op_def), status);
}

TF_Buffer* TF_GetAllOpList() {
  pb::OpList list;
  for (const OpSchema* schema : BuiltinOps().All())
    *list.add_op() = EncodeSchema(*schema);
  return NewBuffer(list).value_or(nullptr);
}

TF_Buffer* TF_GetAllRegisteredKernels(TF_Status* status) {
  return ValueOr(ListKernels(CpuKernels().OpNames()), status);
}

TF_Buffer* TF_GetRegisteredKernelsForOp(const char* op_type,
                                        TF_Status* status) {
  return ValueOr(ListKernels({op_type}), status);
}

}  // extern "C"
}  // namespace troupe::c
