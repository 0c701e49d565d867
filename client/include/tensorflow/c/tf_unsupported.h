// What Troupe leaves out. These exist so that programs link. Each that takes a
// status sets UNIMPLEMENTED, with its name; the rest do nothing, and return
// nothing or null.
#ifndef TENSORFLOW_C_TF_UNSUPPORTED_H_
#define TENSORFLOW_C_TF_UNSUPPORTED_H_

#include "tensorflow/c/tf_gradients.h"  // It once declared these too.
#include "tensorflow/c/tf_import.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct TF_Server TF_Server;
TF_CAPI_EXPORT TF_Server* TF_NewServer(const void* server_def, size_t length,
                                       TF_Status* status);
TF_CAPI_EXPORT void TF_ServerStart(TF_Server* server, TF_Status* status);
TF_CAPI_EXPORT void TF_ServerStop(TF_Server* server, TF_Status* status);
TF_CAPI_EXPORT void TF_ServerJoin(TF_Server* server, TF_Status* status);
TF_CAPI_EXPORT const char* TF_ServerTarget(TF_Server* server);
TF_CAPI_EXPORT void TF_DeleteServer(TF_Server* server);

typedef struct TF_Library TF_Library;
TF_CAPI_EXPORT TF_Library* TF_LoadLibrary(const char* path, TF_Status* status);
TF_CAPI_EXPORT TF_Buffer TF_GetOpList(TF_Library* library);
TF_CAPI_EXPORT void TF_DeleteLibraryHandle(TF_Library* library);
TF_CAPI_EXPORT void TF_RegisterFilesystemPlugin(const char* path,
                                                TF_Status* status);
TF_CAPI_EXPORT void TF_RegisterLogListener(void (*listener)(const char*));

// These serve generators of TensorFlow's language bindings.
typedef struct TF_ApiDefMap TF_ApiDefMap;
TF_CAPI_EXPORT TF_ApiDefMap* TF_NewApiDefMap(TF_Buffer* op_list,
                                             TF_Status* status);
TF_CAPI_EXPORT void TF_DeleteApiDefMap(TF_ApiDefMap* map);
TF_CAPI_EXPORT void TF_ApiDefMapPut(TF_ApiDefMap* map, const char* text,
                                    size_t length, TF_Status* status);
TF_CAPI_EXPORT TF_Buffer* TF_ApiDefMapGet(TF_ApiDefMap* map, const char* name,
                                          size_t length, TF_Status* status);

// These serve TensorFlow's own Python package.
TF_CAPI_EXPORT TF_ImportGraphDefResults*
TF_GraphImportGraphDefWithResultsNoSerialization(
    TF_Graph* graph, const TF_Buffer* graph_def,
    const TF_ImportGraphDefOptions* options, TF_Status* status);
TF_CAPI_EXPORT void TF_SetFullType(TF_Graph* graph, TF_Operation* oper,
                                   const TF_Buffer* full_type);
TF_CAPI_EXPORT void TF_SetRequireShapeInferenceFns(TF_Graph* graph,
                                                   bool require);
TF_CAPI_EXPORT TF_Buffer* TF_GetHandleShapeAndType(TF_Graph* graph,
                                                   TF_Output output);
TF_CAPI_EXPORT void TF_SetHandleShapeAndType(TF_Graph* graph, TF_Output output,
                                             const void* proto, size_t length,
                                             TF_Status* status);
TF_CAPI_EXPORT void TF_AddWhileInputHack(TF_Graph* graph, TF_Output source,
                                         TF_Operation* loop, TF_Status* status);

#ifdef __cplusplus
}
#endif

#endif  // TENSORFLOW_C_TF_UNSUPPORTED_H_
