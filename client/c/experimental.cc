// The functions of c_api_experimental.h.
#include <algorithm>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "client/c/function.h"
#include "client/c/graph.h"
#include "client/c/tensor.h"
#include "proto/config.pb.h"
#include "runtime/graph/codec/export.h"
#include "runtime/io/checkpoint/checkpoint.h"
#include "tensorflow/c/c_api_experimental.h"

struct TF_CheckpointReader {
  troupe::CheckpointReader reader;
  std::vector<troupe::CheckpointTensor> tensors = reader.List();
};

namespace troupe::c {
namespace {

absl::StatusOr<const OpSchema*> BuiltinNamed(const char* op) {
  if (const OpSchema* schema = BuiltinOps().Find(op)) return schema;
  return NotFound("there is no op named '", op, "'");
}

absl::StatusOr<const char*> NumberAttrOf(const char* op, int input) {
  TROUPE_ASSIGN_OR_RETURN(const OpSchema* schema, BuiltinNamed(op));
  if (input < 0 || input >= Count(schema->inputs))
    return InvalidArgument(op, " has no input ", input);
  const std::string& name = schema->inputs[input].number_attr;
  if (name.empty())
    return NotFound("input ", input, " of ", op, " is not a counted list");
  return name.c_str();
}

char* DebugText(const google::protobuf::Message& message, size_t* length) {
  const std::string text = message.DebugString();
  *length = text.size();
  return strdup(text.c_str());
}

}  // namespace

extern "C" {

TF_CheckpointReader* TF_NewCheckpointReader(const char* prefix,
                                            TF_Status* status) {
  absl::StatusOr<CheckpointReader> reader = CheckpointReader::Open(prefix);
  return Report(reader.status(), status)
             ? new TF_CheckpointReader{*std::move(reader)}
             : nullptr;
}

void TF_DeleteCheckpointReader(TF_CheckpointReader* reader) { delete reader; }

int TF_CheckpointReaderSize(TF_CheckpointReader* reader) {
  return Count(reader->tensors);
}

const char* TF_CheckpointReaderGetVariable(TF_CheckpointReader* reader,
                                           int index) {
  return index >= 0 && index < Count(reader->tensors)
             ? reader->tensors[index].name.c_str()
             : nullptr;
}

int TF_CheckpointReaderHasTensor(TF_CheckpointReader* reader,
                                 const char* name) {
  return reader->reader.Find(name).ok() ? 1 : 0;
}

TF_DataType TF_CheckpointReaderGetVariableDataType(TF_CheckpointReader* reader,
                                                   const char* name) {
  const absl::StatusOr<CheckpointTensor> found = reader->reader.Find(name);
  return static_cast<TF_DataType>(found.ok() ? found->dtype : DType::kInvalid);
}

int TF_CheckpointReaderGetVariableNumDims(TF_CheckpointReader* reader,
                                          const char* name) {
  const absl::StatusOr<CheckpointTensor> found = reader->reader.Find(name);
  return found.ok() ? Count(found->shape) : -1;
}

void TF_CheckpointReaderGetVariableShape(TF_CheckpointReader* reader,
                                         const char* name, int64_t* dims,
                                         int num_dims, TF_Status* status) {
  const absl::StatusOr<CheckpointTensor> found = reader->reader.Find(name);
  if (Report(found.status(), status))
    Report(CopyShapeOut(PartialShape(found->shape), dims, num_dims), status);
}

TF_Tensor* TF_CheckpointReaderGetTensor(TF_CheckpointReader* reader,
                                        const char* name, TF_Status* status) {
  absl::StatusOr<Tensor> tensor = reader->reader.Read(name);
  return ValueOr(tensor.ok() ? ToC(*std::move(tensor)) : tensor.status(),
                 status);
}

TF_Buffer* TF_CreateConfig(unsigned char /*enable_xla*/,
                           unsigned char gpu_memory_allow_growth,
                           unsigned int num_cpus) {
  pb::ConfigProto config;
  (*config.mutable_device_count())["CPU"] = static_cast<int>(num_cpus);
  config.mutable_gpu_options()->set_allow_growth(gpu_memory_allow_growth != 0);
  return NewBuffer(config).value_or(nullptr);
}

TF_Buffer* TF_CreateRunOptions(unsigned char enable_full_trace) {
  constexpr int kFullTrace = 3;
  pb::RunOptions options;
  if (enable_full_trace != 0) options.set_trace_level(kFullTrace);
  return NewBuffer(options).value_or(nullptr);
}

const char* TF_GraphDebugString(TF_Graph* graph, size_t* length) {
  const LockGuard lock(graph->mutex);
  return DebugText(ExportGraphDef(graph->graph), length);
}

char* TF_FunctionDebugString(TF_Function* function, size_t* length) {
  return DebugText(function->definition, length);
}

const char* TF_GetNumberAttrForOpListInput(const char* op, int input,
                                           TF_Status* status) {
  return ValueOr(NumberAttrOf(op, input), status);
}

int TF_OpIsStateful(const char* op, TF_Status* status) {
  const OpSchema* schema = ValueOr(BuiltinNamed(op), status);
  return schema != nullptr && schema->is_stateful ? 1 : 0;
}

TFE_TensorHandle* TFE_NewTensorHandleFromScalar(TF_DataType type, void* data,
                                                size_t length,
                                                TF_Status* status) {
  const size_t size = TF_DataTypeSize(type);
  const std::unique_ptr<TF_Tensor> tensor(
      size > 0 && length == size ? TF_AllocateTensor(type, nullptr, 0, size)
                                 : nullptr);
  if (tensor == nullptr) {
    Report(InvalidArgument(length, " bytes are not a scalar of type ",
                           static_cast<DType>(type)),
           status);
    return nullptr;
  }
  std::memcpy(TF_TensorData(tensor.get()), data, size);
  return TFE_NewTensorHandle(tensor.get(), status);
}

void TF_MakeInternalErrorStatus(TF_Status* status, const char* message) {
  TF_SetStatus(status, TF_INTERNAL, message);
}

void TF_InitMain(const char* /*usage*/, int* /*argc*/, char*** /*argv*/) {}

void TF_EnableXLACompilation(TF_SessionOptions* /*options*/,
                             unsigned char /*enable*/) {}

void TF_ImportGraphDefOptionsSetValidateColocationConstraints(
    TF_ImportGraphDefOptions* /*options*/, unsigned char /*enable*/) {}

}  // extern "C"
}  // namespace troupe::c
