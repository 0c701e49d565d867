// What Troupe implements of TensorFlow's experimental functions. The others
// link, and fail as those of tf_unsupported.h do.
#ifndef TENSORFLOW_C_C_API_EXPERIMENTAL_H_
#define TENSORFLOW_C_C_API_EXPERIMENTAL_H_

#include "tensorflow/c/c_api.h"
#include "tensorflow/c/eager/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

// Reads the tensors of a checkpoint, with no graph. A partitioned variable is
// one tensor. Thread-safe.
typedef struct TF_CheckpointReader TF_CheckpointReader;

// `prefix` is what the checkpoint's files start with, as "variables/variables".
TF_CAPI_EXPORT TF_CheckpointReader* TF_NewCheckpointReader(const char* prefix,
                                                           TF_Status* status);
TF_CAPI_EXPORT void TF_DeleteCheckpointReader(TF_CheckpointReader* reader);

// The tensors are numbered in the order of their names. A name lasts as long as
// the reader, and is null for a number that is out of range.
TF_CAPI_EXPORT int TF_CheckpointReaderSize(TF_CheckpointReader* reader);
TF_CAPI_EXPORT const char* TF_CheckpointReaderGetVariable(
    TF_CheckpointReader* reader, int index);
TF_CAPI_EXPORT int TF_CheckpointReaderHasTensor(TF_CheckpointReader* reader,
                                                const char* name);

// For a name that is not there, the type is 0 and the rank is -1.
TF_CAPI_EXPORT TF_DataType TF_CheckpointReaderGetVariableDataType(
    TF_CheckpointReader* reader, const char* name);
TF_CAPI_EXPORT int TF_CheckpointReaderGetVariableNumDims(
    TF_CheckpointReader* reader, const char* name);
TF_CAPI_EXPORT void TF_CheckpointReaderGetVariableShape(
    TF_CheckpointReader* reader, const char* name, int64_t* dims, int num_dims,
    TF_Status* status);

// The caller's to delete. Damaged bytes are DATA_LOSS.
TF_CAPI_EXPORT TF_Tensor* TF_CheckpointReaderGetTensor(
    TF_CheckpointReader* reader, const char* name, TF_Status* status);

// A serialized ConfigProto and RunOptions. `enable_xla` has no effect.
TF_CAPI_EXPORT TF_Buffer* TF_CreateConfig(unsigned char enable_xla,
                                          unsigned char gpu_memory_allow_growth,
                                          unsigned int num_cpus);
TF_CAPI_EXPORT TF_Buffer* TF_CreateRunOptions(unsigned char enable_full_trace);

// Text for people to read, which the caller must free().
TF_CAPI_EXPORT const char* TF_GraphDebugString(TF_Graph* graph, size_t* length);
TF_CAPI_EXPORT char* TF_FunctionDebugString(TF_Function* function,
                                            size_t* length);

// The attribute that gives the length of an op's input, which must be a list.
TF_CAPI_EXPORT const char* TF_GetNumberAttrForOpListInput(const char* op,
                                                          int input,
                                                          TF_Status* status);
TF_CAPI_EXPORT int TF_OpIsStateful(const char* op, TF_Status* status);

// Copies one number.
TF_CAPI_EXPORT TFE_TensorHandle* TFE_NewTensorHandleFromScalar(
    TF_DataType type, void* data, size_t length, TF_Status* status);

TF_CAPI_EXPORT void TF_MakeInternalErrorStatus(TF_Status* status,
                                               const char* message);

// These have no effect. Troupe needs no setting up, always optimises, and lets
// a colocation group have any name.
TF_CAPI_EXPORT void TF_InitMain(const char* usage, int* argc, char*** argv);
TF_CAPI_EXPORT void TF_EnableXLACompilation(TF_SessionOptions* options,
                                            unsigned char enable);
TF_CAPI_EXPORT void TF_ImportGraphDefOptionsSetValidateColocationConstraints(
    TF_ImportGraphDefOptions* options, unsigned char enable);

// Left out, and declared because bindings call them.
TF_CAPI_EXPORT TF_Library* TF_LoadPluggableDeviceLibrary(const char* path,
                                                         TF_Status* status);
TF_CAPI_EXPORT void TF_DeletePluggableDeviceLibraryHandle(TF_Library* library);

#ifdef __cplusplus
}
#endif

#endif  // TENSORFLOW_C_C_API_EXPERIMENTAL_H_
