// What Troupe implements of TensorFlow's experimental eager functions. The
// others link, and fail as those of tf_unsupported.h do.
#ifndef TENSORFLOW_C_EAGER_C_API_EXPERIMENTAL_H_
#define TENSORFLOW_C_EAGER_C_API_EXPERIMENTAL_H_

#include "tensorflow/c/eager/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

// Sets an attribute from a serialized AttrValue.
TF_CAPI_EXPORT void TFE_OpSetAttrValueProto(const TFE_Op* op, const char* name,
                                            const void* proto, size_t length,
                                            TF_Status* status);

// A view of an op's attributes, which lasts as long as the op.
typedef struct TFE_OpAttrs TFE_OpAttrs;

TF_CAPI_EXPORT const TFE_OpAttrs* TFE_OpGetAttrs(const TFE_Op* op);
TF_CAPI_EXPORT void TFE_OpAddAttrs(TFE_Op* op, const TFE_OpAttrs* attrs);

// Writes a NameAttrList.
TF_CAPI_EXPORT void TFE_OpAttrsSerialize(const TFE_OpAttrs* attrs,
                                         TF_Buffer* buffer, TF_Status* status);

// Makes `op` as TFE_NewOp and TFE_OpSetDevice would. `device` may be null.
TF_CAPI_EXPORT void TFE_OpReset(TFE_Op* op, const char* name,
                                const char* device, TF_Status* status);

// Ends the ops that were given it with CANCELLED. It must outlive them.
// Thread-safe.
typedef struct TFE_CancellationManager TFE_CancellationManager;

TF_CAPI_EXPORT TFE_CancellationManager* TFE_NewCancellationManager(void);
TF_CAPI_EXPORT void TFE_DeleteCancellationManager(
    TFE_CancellationManager* manager);
TF_CAPI_EXPORT void TFE_CancellationManagerStartCancel(
    TFE_CancellationManager* manager);
TF_CAPI_EXPORT bool TFE_CancellationManagerIsCancelled(
    TFE_CancellationManager* manager);
TF_CAPI_EXPORT void TFE_OpSetCancellationManager(
    TFE_Op* op, TFE_CancellationManager* manager, TF_Status* status);

// An executor only remembers `is_async`. An op is done when TFE_Execute
// returns, and reports its error there, so there is never anything to wait for.
typedef struct TFE_Executor TFE_Executor;

TF_CAPI_EXPORT TFE_Executor* TFE_NewExecutor(bool is_async, bool streaming,
                                             int most_in_flight);
TF_CAPI_EXPORT void TFE_DeleteExecutor(TFE_Executor* executor);
TF_CAPI_EXPORT bool TFE_ExecutorIsAsync(TFE_Executor* executor);
TF_CAPI_EXPORT void TFE_ExecutorWaitForAllPendingNodes(TFE_Executor* executor,
                                                       TF_Status* status);
TF_CAPI_EXPORT void TFE_ExecutorClearError(TFE_Executor* executor);
TF_CAPI_EXPORT void TFE_ContextSetExecutorForThread(TFE_Context* context,
                                                    TFE_Executor* executor);
TF_CAPI_EXPORT void TFE_ContextAsyncWait(TFE_Context* context,
                                         TF_Status* status);

// The caller's to delete.
TF_CAPI_EXPORT TFE_Executor* TFE_ContextGetExecutorForThread(
    TFE_Context* context);

// With it, a request for a device that does not exist gets the first CPU.
TF_CAPI_EXPORT void TFE_ContextSetSoftDevicePlacement(TFE_Context* context,
                                                      unsigned char enable,
                                                      TF_Status* status);

// Writes the name of the context's task.
TF_CAPI_EXPORT void TFE_HostAddressSpace(TFE_Context* context,
                                         TF_Buffer* buffer);
TF_CAPI_EXPORT bool TFE_IsCustomDevice(TFE_Context* context,
                                       const char* device);

// A copy of a function that was added, for the caller to delete.
TF_CAPI_EXPORT TF_Function* TFE_ContextGetFunction(TFE_Context* context,
                                                   const char* name,
                                                   TF_Status* status);
TF_CAPI_EXPORT void TFE_ContextGetFunctionDef(TFE_Context* context,
                                              const char* name,
                                              TF_Buffer* function_def,
                                              TF_Status* status);

// As TF_AllocateTensor, TFE_NewTensorHandle, and TF_NewTensor with a handle.
TF_CAPI_EXPORT TF_Tensor* TFE_AllocateHostTensor(TFE_Context* context,
                                                 TF_DataType type,
                                                 const int64_t* dims,
                                                 int num_dims,
                                                 TF_Status* status);
TF_CAPI_EXPORT TFE_TensorHandle* TFE_NewTensorHandleFromTensor(
    TFE_Context* context, TF_Tensor* tensor, TF_Status* status);
TF_CAPI_EXPORT TFE_TensorHandle* TFE_NewTensorHandleFromDeviceMemory(
    TFE_Context* context, const char* device, TF_DataType type,
    const int64_t* dims, int num_dims, void* data, size_t length,
    void (*deallocator)(void* data, size_t length, void* argument),
    void* deallocator_argument, TF_Status* status);

// The numbers of a handle, to be read while it lasts.
TF_CAPI_EXPORT void* TFE_TensorHandleDevicePointer(TFE_TensorHandle* handle,
                                                   TF_Status* status);
TF_CAPI_EXPORT size_t TFE_TensorHandleDeviceMemorySize(TFE_TensorHandle* handle,
                                                       TF_Status* status);

TF_CAPI_EXPORT const char* TFE_TensorHandleDeviceType(TFE_TensorHandle* handle,
                                                      TF_Status* status);
TF_CAPI_EXPORT int TFE_TensorHandleDeviceID(TFE_TensorHandle* handle,
                                            TF_Status* status);
TF_CAPI_EXPORT void TFE_TensorHandleGetStatus(TFE_TensorHandle* handle,
                                              TF_Status* status);

#ifdef __cplusplus
}
#endif

#endif  // TENSORFLOW_C_EAGER_C_API_EXPERIMENTAL_H_
