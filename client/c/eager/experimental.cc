// The functions of eager/c_api_experimental.h, but for those of an op.
#include <algorithm>
#include <memory>
#include <utility>

#include "client/c/eager/context.h"
#include "client/c/function.h"
#include "client/c/tensor.h"

struct TFE_Executor {
  bool is_async;
};

namespace troupe::c {
namespace {

// Whether its elements can be used where they lie.
absl::Status CheckPlain(const TFE_TensorHandle* handle) {
  TROUPE_RETURN_IF_ERROR(CheckHandle(handle));
  if (IsPlain(handle->tensor.dtype())) return absl::OkStatus();
  return InvalidArgument("a tensor of type ", handle->tensor.dtype(),
                         " is not a block of memory; resolve the handle");
}

}  // namespace

extern "C" {

TFE_CancellationManager* TFE_NewCancellationManager() {
  return new TFE_CancellationManager;
}

void TFE_DeleteCancellationManager(TFE_CancellationManager* manager) {
  delete manager;
}

void TFE_CancellationManagerStartCancel(TFE_CancellationManager* manager) {
  manager->token.Cancel();
}

bool TFE_CancellationManagerIsCancelled(TFE_CancellationManager* manager) {
  return manager->token.cancelled();
}

TFE_Executor* TFE_NewExecutor(bool is_async, bool /*streaming*/,
                              int /*most_in_flight*/) {
  return new TFE_Executor{is_async};
}

void TFE_DeleteExecutor(TFE_Executor* executor) { delete executor; }

bool TFE_ExecutorIsAsync(TFE_Executor* executor) { return executor->is_async; }

void TFE_ExecutorWaitForAllPendingNodes(TFE_Executor* /*executor*/,
                                        TF_Status* status) {
  Report(absl::OkStatus(), status);
}

void TFE_ExecutorClearError(TFE_Executor* /*executor*/) {}

void TFE_ContextSetExecutorForThread(TFE_Context* context,
                                     TFE_Executor* executor) {
  const LockGuard lock(context->mutex);
  context->thread_is_async[std::this_thread::get_id()] = executor->is_async;
}

TFE_Executor* TFE_ContextGetExecutorForThread(TFE_Context* context) {
  const LockGuard lock(context->mutex);
  const auto found = context->thread_is_async.find(std::this_thread::get_id());
  return new TFE_Executor{found != context->thread_is_async.end() &&
                          found->second};
}

void TFE_ContextAsyncWait(TFE_Context* /*context*/, TF_Status* status) {
  Report(absl::OkStatus(), status);
}

void TFE_ContextSetSoftDevicePlacement(TFE_Context* context,
                                       unsigned char enable,
                                       TF_Status* status) {
  context->allow_soft_placement = enable != 0;
  Report(absl::OkStatus(), status);
}

void TFE_HostAddressSpace(TFE_Context* /*context*/, TF_Buffer* buffer) {
  const absl::string_view device = EagerContext::kDeviceName;
  *buffer = {device.data(), device.rfind('/'), nullptr};
}

TF_Function* TFE_ContextGetFunction(TFE_Context* context, const char* name,
                                    TF_Status* status) {
  const auto definition = context->engine.FindFunction(name);
  return Report(definition != nullptr
                    ? absl::OkStatus()
                    : NotFound("there is no function named '", name, "'"),
                status)
             ? new TF_Function{*definition}
             : nullptr;
}

void TFE_ContextGetFunctionDef(TFE_Context* context, const char* name,
                               TF_Buffer* function_def, TF_Status* status) {
  TF_Function* function = TFE_ContextGetFunction(context, name, status);
  if (function != nullptr)
    TF_FunctionToFunctionDef(function, function_def, status);
  TF_DeleteFunction(function);
}

TF_Tensor* TFE_AllocateHostTensor(TFE_Context* /*context*/, TF_DataType type,
                                  const int64_t* dims, int num_dims,
                                  TF_Status* status) {
  const size_t count = std::max<int64_t>(NumElements(Array(dims, num_dims)), 0);
  TF_Tensor* tensor =
      TF_AllocateTensor(type, dims, num_dims, count * TF_DataTypeSize(type));
  Report(tensor != nullptr
             ? absl::OkStatus()
             : InvalidArgument("cannot make a tensor of type ",
                               static_cast<DType>(type), " and shape ",
                               Array(dims, num_dims)),
         status);
  return tensor;
}

TFE_TensorHandle* TFE_NewTensorHandleFromTensor(TFE_Context* /*context*/,
                                                TF_Tensor* tensor,
                                                TF_Status* status) {
  return TFE_NewTensorHandle(tensor, status);
}

TFE_TensorHandle* TFE_NewTensorHandleFromDeviceMemory(
    TFE_Context* context, const char* device, TF_DataType type,
    const int64_t* dims, int num_dims, void* data, size_t length,
    void (*deallocator)(void* data, size_t length, void* argument),
    void* deallocator_argument, TF_Status* status) {
  const std::unique_ptr<TF_Tensor> tensor(TF_NewTensor(
      type, dims, num_dims, data, length, deallocator, deallocator_argument));
  const auto wrap = [&]() -> absl::StatusOr<TFE_TensorHandle*> {
    if (tensor == nullptr)
      return InvalidArgument(length, " bytes cannot be a tensor of type ",
                             static_cast<DType>(type), " and shape ",
                             Array(dims, num_dims));
    TROUPE_ASSIGN_OR_RETURN(
        const int cpu, ChooseCpu(*context, absl::NullSafeStringView(device)));
    TROUPE_ASSIGN_OR_RETURN(Tensor value, FromC(tensor.get()));
    return NewHandle(std::move(value), cpu);
  };
  return ValueOr(wrap(), status);
}

void* TFE_TensorHandleDevicePointer(TFE_TensorHandle* handle,
                                    TF_Status* status) {
  return Report(CheckPlain(handle), status)
             ? const_cast<char*>(handle->tensor.raw())
             : nullptr;
}

size_t TFE_TensorHandleDeviceMemorySize(TFE_TensorHandle* handle,
                                        TF_Status* status) {
  return Report(CheckPlain(handle), status) ? handle->tensor.bytes() : 0;
}

const char* TFE_TensorHandleDeviceType(TFE_TensorHandle* handle,
                                       TF_Status* status) {
  return Report(CheckHandle(handle), status) ? "CPU" : nullptr;
}

int TFE_TensorHandleDeviceID(TFE_TensorHandle* handle, TF_Status* status) {
  return Report(CheckHandle(handle), status) ? handle->cpu : -1;
}

void TFE_TensorHandleGetStatus(TFE_TensorHandle* handle, TF_Status* status) {
  Report(CheckHandle(handle), status);
}

bool TFE_IsCustomDevice(TFE_Context* /*context*/, const char* /*device*/) {
  return false;
}

}  // extern "C"
}  // namespace troupe::c
