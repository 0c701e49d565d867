// Running graphs. Feeds stay the caller's; results are the caller's to delete,
// and are all null after a failure.
#ifndef TENSORFLOW_C_TF_SESSION_H_
#define TENSORFLOW_C_TF_SESSION_H_

#include "tensorflow/c/tf_graph.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct TF_SessionOptions TF_SessionOptions;

TF_CAPI_EXPORT TF_SessionOptions* TF_NewSessionOptions(void);
TF_CAPI_EXPORT void TF_DeleteSessionOptions(TF_SessionOptions* options);

// Names the cluster: "local://2", "troupe://HOST:PORT" or "mpi://".
TF_CAPI_EXPORT void TF_SetTarget(TF_SessionOptions* options,
                                 const char* target);

// Takes allow_soft_placement, device_count, intra_op_parallelism_threads and
// operation_timeout_in_ms from a serialized ConfigProto.
TF_CAPI_EXPORT void TF_SetConfig(TF_SessionOptions* options, const void* config,
                                 size_t length, TF_Status* status);

// Thread-safe. A session sees operations that are added to its graph later.
typedef struct TF_Session TF_Session;

TF_CAPI_EXPORT TF_Session* TF_NewSession(TF_Graph* graph,
                                         const TF_SessionOptions* options,
                                         TF_Status* status);

// Imports the meta graph with these tags into `graph`, restores its variables,
// and writes it to `meta_graph_def` unless that is null.
TF_CAPI_EXPORT TF_Session* TF_LoadSessionFromSavedModel(
    const TF_SessionOptions* options, const TF_Buffer* run_options,
    const char* folder, const char* const* tags, int num_tags, TF_Graph* graph,
    TF_Buffer* meta_graph_def, TF_Status* status);

// Closing cancels runs in flight. Nothing may be using a session that is
// deleted.
TF_CAPI_EXPORT void TF_CloseSession(TF_Session* session, TF_Status* status);
TF_CAPI_EXPORT void TF_DeleteSession(TF_Session* session, TF_Status* status);

// Sends the graph's new operations to the cluster now, and not at the next run.
TF_CAPI_EXPORT void TF_ExtendSession(TF_Session* session, TF_Status* status);

// `run_options`, a serialized RunOptions, and `run_metadata`, which receives a
// RunMetadata even if the run fails, may be null. A feed need not have its
// placeholder's shape.
TF_CAPI_EXPORT void TF_SessionRun(
    TF_Session* session, const TF_Buffer* run_options, const TF_Output* inputs,
    TF_Tensor* const* input_values, int num_inputs, const TF_Output* outputs,
    TF_Tensor** output_values, int num_outputs,
    const TF_Operation* const* targets, int num_targets,
    TF_Buffer* run_metadata, TF_Status* status);

// A partial run declares all its feeds and fetches, and then gives and takes
// each once, over several calls. Deleting its handle abandons it.
TF_CAPI_EXPORT void TF_SessionPRunSetup(TF_Session* session,
                                        const TF_Output* inputs, int num_inputs,
                                        const TF_Output* outputs,
                                        int num_outputs,
                                        const TF_Operation* const* targets,
                                        int num_targets, const char** handle,
                                        TF_Status* status);
TF_CAPI_EXPORT void TF_SessionPRun(TF_Session* session, const char* handle,
                                   const TF_Output* inputs,
                                   TF_Tensor* const* input_values,
                                   int num_inputs, const TF_Output* outputs,
                                   TF_Tensor** output_values, int num_outputs,
                                   const TF_Operation* const* targets,
                                   int num_targets, TF_Status* status);
TF_CAPI_EXPORT void TF_DeletePRunHandle(const char* handle);

// Clears the shared containers of the cluster that `options` names; the default
// container if none is given.
TF_CAPI_EXPORT void TF_Reset(const TF_SessionOptions* options,
                             const char** containers, int num_containers,
                             TF_Status* status);

// The older session, which has no TF_Graph and names tensors by strings.
typedef struct TF_DeprecatedSession TF_DeprecatedSession;

TF_CAPI_EXPORT TF_DeprecatedSession* TF_NewDeprecatedSession(
    const TF_SessionOptions* options, TF_Status* status);
TF_CAPI_EXPORT void TF_CloseDeprecatedSession(TF_DeprecatedSession* session,
                                              TF_Status* status);
TF_CAPI_EXPORT void TF_DeleteDeprecatedSession(TF_DeprecatedSession* session,
                                               TF_Status* status);
TF_CAPI_EXPORT void TF_ExtendGraph(TF_DeprecatedSession* session,
                                   const void* graph_def, size_t length,
                                   TF_Status* status);
TF_CAPI_EXPORT void TF_Run(TF_DeprecatedSession* session,
                           const TF_Buffer* run_options,
                           const char** input_names, TF_Tensor** inputs,
                           int num_inputs, const char** output_names,
                           TF_Tensor** outputs, int num_outputs,
                           const char** target_names, int num_targets,
                           TF_Buffer* run_metadata, TF_Status* status);
TF_CAPI_EXPORT void TF_PRunSetup(TF_DeprecatedSession* session,
                                 const char** input_names, int num_inputs,
                                 const char** output_names, int num_outputs,
                                 const char** target_names, int num_targets,
                                 const char** handle, TF_Status* status);
TF_CAPI_EXPORT void TF_PRun(TF_DeprecatedSession* session, const char* handle,
                            const char** input_names, TF_Tensor** inputs,
                            int num_inputs, const char** output_names,
                            TF_Tensor** outputs, int num_outputs,
                            const char** target_names, int num_targets,
                            TF_Status* status);

typedef struct TF_DeviceList TF_DeviceList;

TF_CAPI_EXPORT TF_DeviceList* TF_SessionListDevices(TF_Session* session,
                                                    TF_Status* status);
TF_CAPI_EXPORT TF_DeviceList* TF_DeprecatedSessionListDevices(
    TF_DeprecatedSession* session, TF_Status* status);
TF_CAPI_EXPORT void TF_DeleteDeviceList(TF_DeviceList* list);
TF_CAPI_EXPORT int TF_DeviceListCount(const TF_DeviceList* list);
TF_CAPI_EXPORT const char* TF_DeviceListName(const TF_DeviceList* list,
                                             int index, TF_Status* status);
TF_CAPI_EXPORT const char* TF_DeviceListType(const TF_DeviceList* list,
                                             int index, TF_Status* status);

// Troupe reports only a GPU's memory; the rest is 0 for a device that exists.
TF_CAPI_EXPORT int64_t TF_DeviceListMemoryBytes(const TF_DeviceList* list,
                                                int index, TF_Status* status);
TF_CAPI_EXPORT uint64_t TF_DeviceListIncarnation(const TF_DeviceList* list,
                                                 int index, TF_Status* status);

#ifdef __cplusplus
}
#endif

#endif  // TENSORFLOW_C_TF_SESSION_H_
