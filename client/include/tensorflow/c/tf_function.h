// Functions: graphs that an operation can call by name.
#ifndef TENSORFLOW_C_TF_FUNCTION_H_
#define TENSORFLOW_C_TF_FUNCTION_H_

#include "tensorflow/c/tf_graph.h"

#ifdef __cplusplus
extern "C" {
#endif

// Owned by the caller, and independent of any graph.
typedef struct TF_Function TF_Function;
// There are none: pass null.
typedef struct TF_FunctionOptions TF_FunctionOptions;

// Makes a function of `opers`, or if `num_opers` is -1, of every operation of
// `body` but those of `inputs`. `output_names` and `description` may be null.
TF_CAPI_EXPORT TF_Function* TF_GraphToFunction(
    const TF_Graph* body, const char* name, unsigned char append_hash_to_name,
    int num_opers, const TF_Operation* const* opers, int num_inputs,
    const TF_Output* inputs, int num_outputs, const TF_Output* outputs,
    const char* const* output_names, const TF_FunctionOptions* options,
    const char* description, TF_Status* status);

// The same, with operations that every call runs for their effects.
TF_CAPI_EXPORT TF_Function* TF_GraphToFunctionWithControlOutputs(
    const TF_Graph* body, const char* name, unsigned char append_hash_to_name,
    int num_opers, const TF_Operation* const* opers, int num_inputs,
    const TF_Output* inputs, int num_outputs, const TF_Output* outputs,
    const char* const* output_names, int num_control_outputs,
    const TF_Operation* const* control_outputs,
    const char* const* control_output_names, const TF_FunctionOptions* options,
    const char* description, TF_Status* status);

TF_CAPI_EXPORT TF_Function* TF_FunctionImportFunctionDef(
    const void* function_def, size_t length, TF_Status* status);
TF_CAPI_EXPORT void TF_FunctionToFunctionDef(TF_Function* function,
                                             TF_Buffer* function_def,
                                             TF_Status* status);
TF_CAPI_EXPORT void TF_DeleteFunction(TF_Function* function);

TF_CAPI_EXPORT const char* TF_FunctionName(TF_Function* function);

// Values are serialized AttrValue messages.
TF_CAPI_EXPORT void TF_FunctionSetAttrValueProto(TF_Function* function,
                                                 const char* name,
                                                 const void* value,
                                                 size_t length,
                                                 TF_Status* status);
TF_CAPI_EXPORT void TF_FunctionGetAttrValueProto(TF_Function* function,
                                                 const char* name,
                                                 TF_Buffer* value,
                                                 TF_Status* status);

// Adds `function`, and `gradient` unless it is null, as ordinary functions.
// Adding the same again is fine; another under its name is not.
TF_CAPI_EXPORT void TF_GraphCopyFunction(TF_Graph* graph,
                                         const TF_Function* function,
                                         const TF_Function* gradient,
                                         TF_Status* status);

TF_CAPI_EXPORT int TF_GraphNumFunctions(TF_Graph* graph);

// Writes copies, for the caller to delete, and returns how many it wrote.
TF_CAPI_EXPORT int TF_GraphGetFunctions(TF_Graph* graph,
                                        TF_Function** functions, int capacity,
                                        TF_Status* status);

#ifdef __cplusplus
}
#endif

#endif  // TENSORFLOW_C_TF_FUNCTION_H_
