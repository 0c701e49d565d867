// Running ops one at a time, at once, on one CPU device in this process.
#ifndef TENSORFLOW_C_EAGER_C_API_H_
#define TENSORFLOW_C_EAGER_C_API_H_

#include "tensorflow/c/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

// With one device nothing is ever copied, whatever the policy.
typedef enum TFE_ContextDevicePlacementPolicy {
  TFE_DEVICE_PLACEMENT_EXPLICIT = 0,
  TFE_DEVICE_PLACEMENT_WARN = 1,
  TFE_DEVICE_PLACEMENT_SILENT = 2,
  TFE_DEVICE_PLACEMENT_SILENT_FOR_INT32 = 3
} TFE_ContextDevicePlacementPolicy;

typedef struct TFE_ContextOptions TFE_ContextOptions;

TF_CAPI_EXPORT TFE_ContextOptions* TFE_NewContextOptions(void);
TF_CAPI_EXPORT void TFE_DeleteContextOptions(TFE_ContextOptions* options);

// As TF_SetConfig.
TF_CAPI_EXPORT void TFE_ContextOptionsSetConfig(TFE_ContextOptions* options,
                                                const void* config,
                                                size_t length,
                                                TF_Status* status);
TF_CAPI_EXPORT void TFE_ContextOptionsSetDevicePlacementPolicy(
    TFE_ContextOptions* options, TFE_ContextDevicePlacementPolicy policy);

// Has no effect: an op is done when TFE_Execute returns.
TF_CAPI_EXPORT void TFE_ContextOptionsSetAsync(TFE_ContextOptions* options,
                                               unsigned char enable);

// Kernels, variables and functions. Thread-safe. It must outlive its ops.
typedef struct TFE_Context TFE_Context;

TF_CAPI_EXPORT TFE_Context* TFE_NewContext(const TFE_ContextOptions* options,
                                           TF_Status* status);
TF_CAPI_EXPORT void TFE_DeleteContext(TFE_Context* context);
TF_CAPI_EXPORT TF_DeviceList* TFE_ContextListDevices(TFE_Context* context,
                                                     TF_Status* status);
TF_CAPI_EXPORT void TFE_ContextClearCaches(TFE_Context* context);
TF_CAPI_EXPORT void TFE_ContextSetThreadLocalDevicePlacementPolicy(
    TFE_Context* context, TFE_ContextDevicePlacementPolicy policy);
TF_CAPI_EXPORT TFE_ContextDevicePlacementPolicy
TFE_ContextGetDevicePlacementPolicy(TFE_Context* context);

TF_CAPI_EXPORT void TFE_ContextAddFunction(TFE_Context* context,
                                           TF_Function* function,
                                           TF_Status* status);
TF_CAPI_EXPORT void TFE_ContextAddFunctionDef(TFE_Context* context,
                                              const char* function_def,
                                              size_t length, TF_Status* status);
TF_CAPI_EXPORT void TFE_ContextRemoveFunction(TFE_Context* context,
                                              const char* name,
                                              TF_Status* status);
TF_CAPI_EXPORT unsigned char TFE_ContextHasFunction(TFE_Context* context,
                                                    const char* name);

// A tensor for ops to use. It shares the numbers of the TF_Tensor that it was
// made from, or is resolved to, and may outlive it.
typedef struct TFE_TensorHandle TFE_TensorHandle;

TF_CAPI_EXPORT TFE_TensorHandle* TFE_NewTensorHandle(const TF_Tensor* tensor,
                                                     TF_Status* status);
TF_CAPI_EXPORT void TFE_DeleteTensorHandle(TFE_TensorHandle* handle);
TF_CAPI_EXPORT TF_Tensor* TFE_TensorHandleResolve(TFE_TensorHandle* handle,
                                                  TF_Status* status);
TF_CAPI_EXPORT TFE_TensorHandle* TFE_TensorHandleCopySharingTensor(
    TFE_TensorHandle* handle, TF_Status* status);
TF_CAPI_EXPORT TFE_TensorHandle* TFE_TensorHandleCopyToDevice(
    TFE_TensorHandle* handle, TFE_Context* context, const char* device,
    TF_Status* status);

TF_CAPI_EXPORT TF_DataType TFE_TensorHandleDataType(TFE_TensorHandle* handle);
TF_CAPI_EXPORT int TFE_TensorHandleNumDims(TFE_TensorHandle* handle,
                                           TF_Status* status);
TF_CAPI_EXPORT int64_t TFE_TensorHandleDim(TFE_TensorHandle* handle, int axis,
                                           TF_Status* status);
TF_CAPI_EXPORT int64_t TFE_TensorHandleNumElements(TFE_TensorHandle* handle,
                                                   TF_Status* status);
TF_CAPI_EXPORT const char* TFE_TensorHandleDeviceName(TFE_TensorHandle* handle,
                                                      TF_Status* status);
TF_CAPI_EXPORT const char* TFE_TensorHandleBackingDeviceName(
    TFE_TensorHandle* handle, TF_Status* status);

// The shape on the device, which is the tensor's own.
typedef struct TFE_TensorDebugInfo TFE_TensorDebugInfo;

TF_CAPI_EXPORT TFE_TensorDebugInfo* TFE_TensorHandleTensorDebugInfo(
    TFE_TensorHandle* handle, TF_Status* status);
TF_CAPI_EXPORT void TFE_DeleteTensorDebugInfo(TFE_TensorDebugInfo* info);
TF_CAPI_EXPORT int TFE_TensorDebugInfoOnDeviceNumDims(
    TFE_TensorDebugInfo* info);
TF_CAPI_EXPORT int64_t TFE_TensorDebugInfoOnDeviceDim(TFE_TensorDebugInfo* info,
                                                      int axis);

// A call of an op or a function, in the making. For one thread at a time.
typedef struct TFE_Op TFE_Op;

TF_CAPI_EXPORT TFE_Op* TFE_NewOp(TFE_Context* context, const char* name,
                                 TF_Status* status);
TF_CAPI_EXPORT void TFE_DeleteOp(TFE_Op* op);
TF_CAPI_EXPORT const char* TFE_OpGetName(const TFE_Op* op, TF_Status* status);
TF_CAPI_EXPORT TFE_Context* TFE_OpGetContext(const TFE_Op* op,
                                             TF_Status* status);
TF_CAPI_EXPORT void TFE_OpSetDevice(TFE_Op* op, const char* device,
                                    TF_Status* status);
TF_CAPI_EXPORT const char* TFE_OpGetDevice(const TFE_Op* op, TF_Status* status);

// The op holds its inputs, and works out type and count attributes from them.
TF_CAPI_EXPORT void TFE_OpAddInput(TFE_Op* op, TFE_TensorHandle* input,
                                   TF_Status* status);
TF_CAPI_EXPORT void TFE_OpAddInputList(TFE_Op* op, TFE_TensorHandle** inputs,
                                       int count, TF_Status* status);
TF_CAPI_EXPORT int TFE_OpGetFlatInputCount(const TFE_Op* op, TF_Status* status);

// Not the caller's to delete.
TF_CAPI_EXPORT TFE_TensorHandle* TFE_OpGetFlatInput(const TFE_Op* op, int index,
                                                    TF_Status* status);

// How many tensors a named argument stands for, given the inputs and attributes
// so far.
TF_CAPI_EXPORT int TFE_OpGetInputLength(TFE_Op* op, const char* argument,
                                        TF_Status* status);
TF_CAPI_EXPORT int TFE_OpGetOutputLength(TFE_Op* op, const char* argument,
                                         TF_Status* status);

TF_CAPI_EXPORT TF_AttrType TFE_OpGetAttrType(TFE_Op* op, const char* name,
                                             unsigned char* is_list,
                                             TF_Status* status);
TF_CAPI_EXPORT TF_AttrType TFE_OpNameGetAttrType(TFE_Context* context,
                                                 const char* op_name,
                                                 const char* name,
                                                 unsigned char* is_list,
                                                 TF_Status* status);

// An attribute keeps the first value that it gets, from one of these or from an
// input.
TF_CAPI_EXPORT void TFE_OpSetAttrString(TFE_Op* op, const char* name,
                                        const void* value, size_t length);
TF_CAPI_EXPORT void TFE_OpSetAttrStringList(TFE_Op* op, const char* name,
                                            const void* const* values,
                                            const size_t* lengths, int count);
TF_CAPI_EXPORT void TFE_OpSetAttrInt(TFE_Op* op, const char* name,
                                     int64_t value);
TF_CAPI_EXPORT void TFE_OpSetAttrIntList(TFE_Op* op, const char* name,
                                         const int64_t* values, int count);
TF_CAPI_EXPORT void TFE_OpSetAttrFloat(TFE_Op* op, const char* name,
                                       float value);
TF_CAPI_EXPORT void TFE_OpSetAttrFloatList(TFE_Op* op, const char* name,
                                           const float* values, int count);
TF_CAPI_EXPORT void TFE_OpSetAttrBool(TFE_Op* op, const char* name,
                                      unsigned char value);
TF_CAPI_EXPORT void TFE_OpSetAttrBoolList(TFE_Op* op, const char* name,
                                          const unsigned char* values,
                                          int count);
TF_CAPI_EXPORT void TFE_OpSetAttrType(TFE_Op* op, const char* name,
                                      TF_DataType value);
TF_CAPI_EXPORT void TFE_OpSetAttrTypeList(TFE_Op* op, const char* name,
                                          const TF_DataType* values, int count);
TF_CAPI_EXPORT void TFE_OpSetAttrShape(TFE_Op* op, const char* name,
                                       const int64_t* dims, int num_dims,
                                       TF_Status* status);
TF_CAPI_EXPORT void TFE_OpSetAttrShapeList(TFE_Op* op, const char* name,
                                           const int64_t** dims,
                                           const int* num_dims, int count,
                                           TF_Status* status);
TF_CAPI_EXPORT void TFE_OpSetAttrTensor(TFE_Op* op, const char* name,
                                        TF_Tensor* tensor, TF_Status* status);

// A TFE_Op as a value stands for its name and attributes.
TF_CAPI_EXPORT void TFE_OpSetAttrFunction(TFE_Op* op, const char* name,
                                          const TFE_Op* value);
TF_CAPI_EXPORT void TFE_OpSetAttrFunctionList(TFE_Op* op, const char* name,
                                              const TFE_Op** values, int count);
TF_CAPI_EXPORT void TFE_OpSetAttrFunctionName(TFE_Op* op, const char* name,
                                              const char* function,
                                              size_t length);

// `*num_results` gives the room in `results`, and receives how many handles
// were written, for the caller to delete. The op then drops its inputs, with
// the attributes that came from them, and can take new ones.
TF_CAPI_EXPORT void TFE_Execute(TFE_Op* op, TFE_TensorHandle** results,
                                int* num_results, TF_Status* status);

// These have no effect: nothing lives for just one step.
TF_CAPI_EXPORT void TFE_ContextStartStep(TFE_Context* context);
TF_CAPI_EXPORT void TFE_ContextEndStep(TFE_Context* context);

// Left out: those that take a status set UNIMPLEMENTED.
TF_CAPI_EXPORT void TFE_ContextSetServerDef(TFE_Context* context,
                                            int keep_alive_seconds,
                                            const void* server_def,
                                            size_t length, TF_Status* status);
TF_CAPI_EXPORT void TFE_ContextEnableRunMetadata(TFE_Context* context);
TF_CAPI_EXPORT void TFE_ContextDisableRunMetadata(TFE_Context* context);
TF_CAPI_EXPORT void TFE_ContextExportRunMetadata(TFE_Context* context,
                                                 TF_Buffer* run_metadata,
                                                 TF_Status* status);

#ifdef __cplusplus
}
#endif

#endif  // TENSORFLOW_C_EAGER_C_API_H_
