#include "client/c/eager/context.h"

#include <utility>

#include "client/c/function.h"
#include "client/c/session.h"
#include "partition/place/device_name.h"

struct TFE_ContextOptions {
  TF_SessionOptions config;
  TFE_ContextDevicePlacementPolicy policy = TFE_DEVICE_PLACEMENT_SILENT;
};

struct TFE_TensorDebugInfo {
  troupe::Shape shape;
};

namespace troupe::c {

namespace {

std::string CpuName(int cpu) {
  DeviceName name = *DeviceName::Parse(EagerContext::kDeviceName);
  name.index = cpu;
  return name.ToString();
}

}  // namespace

absl::StatusOr<int> ChooseCpu(const TFE_Context& context,
                              absl::string_view device) {
  if (device.empty() || device == EagerContext::kDeviceName) return 0;
  TROUPE_ASSIGN_OR_RETURN(const DeviceName request, DeviceName::Parse(device));
  const int cpu = request.index.value_or(0);
  if (cpu < context.cpus &&
      request.IsCompatibleWith(*DeviceName::Parse(CpuName(cpu))))
    return cpu;
  if (context.allow_soft_placement) return 0;
  return InvalidArgument("there is no device '", device, "'; eager ops run on ",
                         EagerContext::kDeviceName);
}

TFE_TensorHandle* NewHandle(Tensor tensor, int cpu) {
  return new TFE_TensorHandle{std::move(tensor), cpu,
                              cpu > 0 ? CpuName(cpu) : ""};
}

absl::Status CheckHandle(const TFE_TensorHandle* handle) {
  return handle != nullptr ? absl::OkStatus()
                           : InvalidArgument("the tensor handle is null");
}

extern "C" {

TFE_ContextOptions* TFE_NewContextOptions() { return new TFE_ContextOptions; }

void TFE_DeleteContextOptions(TFE_ContextOptions* options) { delete options; }

void TFE_ContextOptionsSetConfig(TFE_ContextOptions* options,
                                 const void* config, size_t length,
                                 TF_Status* status) {
  TF_SetConfig(&options->config, config, length, status);
}

void TFE_ContextOptionsSetDevicePlacementPolicy(
    TFE_ContextOptions* options, TFE_ContextDevicePlacementPolicy policy) {
  options->policy = policy;
}

void TFE_ContextOptionsSetAsync(TFE_ContextOptions* /*options*/,
                                unsigned char /*enable*/) {}

TFE_Context* TFE_NewContext(const TFE_ContextOptions* options,
                            TF_Status* status) {
  const TF_SessionOptions& config = options->config;
  if (!Report(CheckCpuCount(config.cpus), status)) return nullptr;
  return new TFE_Context{EagerContext({.threads = config.session.threads}),
                         config.timeout, config.cpus,
                         config.session.allow_soft_placement, options->policy};
}

void TFE_DeleteContext(TFE_Context* context) { delete context; }

TF_DeviceList* TFE_ContextListDevices(TFE_Context* context, TF_Status* status) {
  Report(absl::OkStatus(), status);
  auto* list = new TF_DeviceList;
  for (int cpu = 0; cpu < context->cpus; ++cpu)
    list->names.push_back(CpuName(cpu));
  return list;
}

void TFE_ContextClearCaches(TFE_Context* context) {
  context->engine.ClearCache();
}

void TFE_ContextSetThreadLocalDevicePlacementPolicy(
    TFE_Context* context, TFE_ContextDevicePlacementPolicy policy) {
  const LockGuard lock(context->mutex);
  context->thread_policies[std::this_thread::get_id()] = policy;
}

TFE_ContextDevicePlacementPolicy TFE_ContextGetDevicePlacementPolicy(
    TFE_Context* context) {
  const LockGuard lock(context->mutex);
  const auto found = context->thread_policies.find(std::this_thread::get_id());
  return found != context->thread_policies.end() ? found->second
                                                 : context->policy;
}

void TFE_ContextStartStep(TFE_Context* /*context*/) {}

void TFE_ContextEndStep(TFE_Context* /*context*/) {}

void TFE_ContextAddFunction(TFE_Context* context, TF_Function* function,
                            TF_Status* status) {
  Report(context->engine.AddFunction(function->definition), status);
}

void TFE_ContextAddFunctionDef(TFE_Context* context, const char* function_def,
                               size_t length, TF_Status* status) {
  TF_Function* function =
      TF_FunctionImportFunctionDef(function_def, length, status);
  if (function != nullptr) TFE_ContextAddFunction(context, function, status);
  TF_DeleteFunction(function);
}

void TFE_ContextRemoveFunction(TFE_Context* context, const char* name,
                               TF_Status* status) {
  Report(context->engine.RemoveFunction(name), status);
}

unsigned char TFE_ContextHasFunction(TFE_Context* context, const char* name) {
  return context->engine.FindFunction(name) != nullptr ? 1 : 0;
}

TFE_TensorHandle* TFE_NewTensorHandle(const TF_Tensor* tensor,
                                      TF_Status* status) {
  absl::StatusOr<Tensor> value = FromC(tensor);
  return Report(value.status(), status) ? NewHandle(*std::move(value))
                                        : nullptr;
}

void TFE_DeleteTensorHandle(TFE_TensorHandle* handle) {
  if (handle != nullptr && --handle->holders == 0) delete handle;
}

TF_Tensor* TFE_TensorHandleResolve(TFE_TensorHandle* handle,
                                   TF_Status* status) {
  return Report(CheckHandle(handle), status)
             ? ValueOr(ViewToC(handle->tensor), status)
             : nullptr;
}

TFE_TensorHandle* TFE_TensorHandleCopySharingTensor(TFE_TensorHandle* handle,
                                                    TF_Status* status) {
  if (Report(CheckHandle(handle), status)) ++handle->holders;
  return handle;
}

TFE_TensorHandle* TFE_TensorHandleCopyToDevice(TFE_TensorHandle* handle,
                                               TFE_Context* context,
                                               const char* device,
                                               TF_Status* status) {
  const absl::StatusOr<int> cpu =
      ChooseCpu(*context, absl::NullSafeStringView(device));
  return Report(cpu.status(), status) && Report(CheckHandle(handle), status)
             ? NewHandle(handle->tensor, *cpu)
             : nullptr;
}

TF_DataType TFE_TensorHandleDataType(TFE_TensorHandle* handle) {
  return static_cast<TF_DataType>(handle->tensor.dtype());
}

int TFE_TensorHandleNumDims(TFE_TensorHandle* handle, TF_Status* status) {
  return Report(CheckHandle(handle), status) ? handle->tensor.rank() : -1;
}

int64_t TFE_TensorHandleDim(TFE_TensorHandle* handle, int axis,
                            TF_Status* status) {
  if (!Report(CheckHandle(handle), status)) return -1;
  if (axis >= 0 && axis < handle->tensor.rank())
    return handle->tensor.dim(axis);
  Report(InvalidArgument("a tensor of shape ", handle->tensor.shape(),
                         " has no axis ", axis),
         status);
  return -1;
}

int64_t TFE_TensorHandleNumElements(TFE_TensorHandle* handle,
                                    TF_Status* status) {
  return Report(CheckHandle(handle), status) ? handle->tensor.size() : -1;
}

const char* TFE_TensorHandleDeviceName(TFE_TensorHandle* handle,
                                       TF_Status* status) {
  if (!Report(CheckHandle(handle), status)) return nullptr;
  return handle->cpu > 0 ? handle->device_name.c_str()
                         : EagerContext::kDeviceName;
}

const char* TFE_TensorHandleBackingDeviceName(TFE_TensorHandle* handle,
                                              TF_Status* status) {
  return TFE_TensorHandleDeviceName(handle, status);
}

TFE_TensorDebugInfo* TFE_TensorHandleTensorDebugInfo(TFE_TensorHandle* handle,
                                                     TF_Status* status) {
  return Report(CheckHandle(handle), status)
             ? new TFE_TensorDebugInfo{handle->tensor.shape()}
             : nullptr;
}

void TFE_DeleteTensorDebugInfo(TFE_TensorDebugInfo* info) { delete info; }

int TFE_TensorDebugInfoOnDeviceNumDims(TFE_TensorDebugInfo* info) {
  return Count(info->shape);
}

int64_t TFE_TensorDebugInfoOnDeviceDim(TFE_TensorDebugInfo* info, int axis) {
  return axis >= 0 && axis < Count(info->shape) ? info->shape[axis] : -1;
}

}  // extern "C"
}  // namespace troupe::c
